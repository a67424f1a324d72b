cmake_minimum_required(VERSION 3.26)
project(features LANGUAGES CXX CUDA)

option(WITH_GELU "Build the gelu operator" ON)
option(WITH_SIGMOID "Build the sigmoid operator" ON)

add_library(operators MODULE csrc/operators.cu)
target_compile_definitions(operators PRIVATE WITH_GELU=$<BOOL:${WITH_GELU}> WITH_SIGMOID=$<BOOL:${WITH_SIGMOID}>)
install(TARGETS operators DESTINATION features)
