cmake_minimum_required(VERSION 3.26)
# No architecture is named here: CMake takes them from CUDAARCHS, which wheelforge sets.
project(basic LANGUAGES CXX CUDA)

find_package(Python REQUIRED COMPONENTS Interpreter Development.Module)

python_add_library(_C MODULE WITH_SOABI csrc/module.cpp csrc/kernels.cu)
target_compile_features(_C PRIVATE cxx_std_17 cuda_std_17)
install(TARGETS _C DESTINATION basic)
