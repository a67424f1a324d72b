#include <cub/device/device_radix_sort.cuh>

#include "dispatch.cuh"
#include "sorts.h"

int radix_sort(char type, void* keys, std::int32_t* positions, int count) {
  return with_key_type(type, keys, [&](auto* typed) {
    return with_scratch([&](void* scratch, size_t& bytes) {
      // The second half of each array takes the result.
      return cub::DeviceRadixSort::SortPairs(scratch, bytes, typed, typed + count, positions, positions + count, count);
    });
  });
}
