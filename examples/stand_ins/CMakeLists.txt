cmake_minimum_required(VERSION 3.26)
project(stand_ins LANGUAGES CXX CUDA)

add_library(portable MODULE csrc/portable.cu)
install(TARGETS portable DESTINATION stand_ins)

if(AMPERE_ARCHITECTURES)
  add_library(ampere MODULE csrc/ampere.cu)
  set_target_properties(ampere PROPERTIES CUDA_ARCHITECTURES "${AMPERE_ARCHITECTURES}")
  install(TARGETS ampere DESTINATION stand_ins)
endif()
