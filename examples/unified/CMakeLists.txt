cmake_minimum_required(VERSION 3.26)
project(unified LANGUAGES CXX CUDA)

find_package(Python REQUIRED COMPONENTS Interpreter Development.Module)

add_library(kernels SHARED csrc/kernels.cu)
python_add_library(_C MODULE WITH_SOABI csrc/module.cpp)
target_link_libraries(_C PRIVATE kernels)
set_target_properties(_C PROPERTIES INSTALL_RPATH "$ORIGIN")
install(TARGETS _C kernels DESTINATION unified)
