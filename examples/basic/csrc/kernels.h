#pragma once

#include <cstdint>
#include <vector>

// Each throws std::runtime_error with CUDA's message if the GPU cannot do it.
std::vector<float> saxpy(float a, const std::vector<float>& x, const std::vector<float>& y);
std::vector<std::uint32_t> histogram(const std::vector<std::uint8_t>& data);

struct Peak {
  int value;
  int arch;  // The __CUDA_ARCH__ of the code that ran.
};
Peak max_relu(const std::vector<int>& a, const std::vector<int>& b);
