cmake_minimum_required(VERSION 3.26)
project(sorting LANGUAGES CXX CUDA)

find_package(Python REQUIRED COMPONENTS Interpreter Development.Module)

python_add_library(_C MODULE WITH_SOABI csrc/module.cpp csrc/radix.cu csrc/merge.cu)
target_compile_features(_C PRIVATE cxx_std_17 cuda_std_17)
install(TARGETS _C DESTINATION sorting)
