# A toolchain file, which CMake reads before it probes for GPUs.

macro(wheelforge_set_native)
  string(REGEX REPLACE "([0-9]+)" "\\1-real" _wheelforge_native "$ENV{WHEELFORGE_GPUS}")
  string(REPLACE "," ";" CMAKE_CUDA_ARCHITECTURES_NATIVE "${_wheelforge_native}")
endmacro()
wheelforge_set_native()

# The probe finds no GPU, but may end well. CMake then takes its complaint for an architecture.
macro(wheelforge_correct_native variable access value)
  if("${access}" STREQUAL "MODIFIED_ACCESS" AND "${value}" MATCHES "^No CUDA devices.*-real$")
    wheelforge_set_native()
  endif()
endmacro()
variable_watch(CMAKE_CUDA_ARCHITECTURES_NATIVE wheelforge_correct_native)

# For `Auto` in cuda_select_nvcc_arch_flags, FindCUDA's and torch's.
string(REGEX REPLACE "([0-9]+)([0-9]),?" "\\1.\\2 " CUDA_GPU_DETECT_OUTPUT "$ENV{WHEELFORGE_GPUS}")
string(STRIP "${CUDA_GPU_DETECT_OUTPUT}" CUDA_GPU_DETECT_OUTPUT)
