#pragma once

#include <cstdint>

// Each sorts `count` keys in device memory, and their positions with them. `type` is a code of Python's
// `array` module. The result is a cudaError_t.
int radix_sort(char type, void* keys, std::int32_t* positions, int count);
int merge_sort(char type, void* keys, std::int32_t* positions, int count);
