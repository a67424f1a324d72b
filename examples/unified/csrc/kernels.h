#pragma once

// The __CUDA_ARCH__ values that this library was compiled for, as in "800,900".
const char *built_for();

// Counts the set bits of a number on the GPU, and tells which __CUDA_ARCH__ did. Returns an error's text, or null.
const char *count_bits(unsigned long long number, int &bits, int &arch);
