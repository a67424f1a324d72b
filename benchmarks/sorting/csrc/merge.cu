#include <cub/device/device_merge_sort.cuh>

#include "dispatch.cuh"
#include "sorts.h"

struct Less {
  template <class T>
  __device__ bool operator()(T a, T b) const { return a < b; }
};

int merge_sort(char type, void* keys, std::int32_t* positions, int count) {
  return with_key_type(type, keys, [&](auto* typed) {
    return with_scratch([&](void* scratch, size_t& bytes) {
      return cub::DeviceMergeSort::SortPairs(scratch, bytes, typed, positions, count, Less{});
    });
  });
}
