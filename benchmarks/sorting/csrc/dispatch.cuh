#pragma once

#include <cstdint>

template <class Work>
cudaError_t with_key_type(char type, void* keys, Work work) {
  switch (type) {
    case 'h': return work(static_cast<std::int16_t*>(keys));
    case 'H': return work(static_cast<std::uint16_t*>(keys));
    case 'i': return work(static_cast<std::int32_t*>(keys));
    case 'I': return work(static_cast<std::uint32_t*>(keys));
    case 'q': return work(static_cast<std::int64_t*>(keys));
    case 'Q': return work(static_cast<std::uint64_t*>(keys));
    case 'f': return work(static_cast<float*>(keys));
    case 'd': return work(static_cast<double*>(keys));
    default: return cudaErrorInvalidValue;
  }
}

// CUB is called twice: to size its scratch memory, and to work in it.
template <class Work>
cudaError_t with_scratch(Work work) {
  void* scratch = nullptr;
  size_t bytes = 0;
  cudaError_t error = work(scratch, bytes);
  if (!error) error = cudaMalloc(&scratch, bytes);
  if (!error) error = work(scratch, bytes);
  cudaFree(scratch);
  return error;
}
