#include "kernels.h"

#include <stdexcept>

__global__ void saxpy_kernel(float a, const float* x, float* y, int n) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < n) y[i] += a * x[i];
}

__global__ void histogram_kernel(const std::uint8_t* data, std::uint32_t* bins, int n) {
  __shared__ std::uint32_t local[256];
  local[threadIdx.x] = 0;
  __syncthreads();
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < n) atomicAdd(&local[data[i]], 1u);
  __syncthreads();
  atomicAdd(&bins[threadIdx.x], local[threadIdx.x]);
}

__global__ void max_relu_kernel(const int* a, const int* b, Peak* peak, int n) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i >= n) return;
#if __CUDA_ARCH__ == 900
  // Hopper does this in one DPX instruction.
  int value = __vimax_s32_relu(a[i], b[i]);
#else
  int value = max(max(a[i], b[i]), 0);
#endif
  atomicMax(&peak->value, value);
#ifdef __CUDA_ARCH__
  peak->arch = __CUDA_ARCH__;
#endif
}

namespace {

constexpr int kThreads = 256;

int blocks(std::size_t n) { return static_cast<int>(n / kThreads + 1); }

void check(cudaError_t status) {
  if (status != cudaSuccess) throw std::runtime_error(cudaGetErrorString(status));
}

template <class T>
struct OnDevice {
  T* data = nullptr;
  std::size_t size;

  explicit OnDevice(const std::vector<T>& host) : size(host.size()) {
    check(cudaMalloc(&data, size * sizeof(T)));
    check(cudaMemcpy(data, host.data(), size * sizeof(T), cudaMemcpyHostToDevice));
  }
  OnDevice(const OnDevice&) = delete;
  ~OnDevice() { cudaFree(data); }

  std::vector<T> result() const {
    check(cudaGetLastError());
    std::vector<T> host(size);
    check(cudaMemcpy(host.data(), data, size * sizeof(T), cudaMemcpyDeviceToHost));
    return host;
  }
};

}  // namespace

std::vector<float> saxpy(float a, const std::vector<float>& x, const std::vector<float>& y) {
  OnDevice<float> in(x), out(y);
  saxpy_kernel<<<blocks(x.size()), kThreads>>>(a, in.data, out.data, x.size());
  return out.result();
}

std::vector<std::uint32_t> histogram(const std::vector<std::uint8_t>& data) {
  OnDevice<std::uint8_t> in(data);
  OnDevice<std::uint32_t> bins(std::vector<std::uint32_t>(256));
  histogram_kernel<<<blocks(data.size()), kThreads>>>(in.data, bins.data, data.size());
  return bins.result();
}

Peak max_relu(const std::vector<int>& a, const std::vector<int>& b) {
  OnDevice<int> left(a), right(b);
  OnDevice<Peak> peak(std::vector<Peak>(1));
  max_relu_kernel<<<blocks(a.size()), kThreads>>>(left.data, right.data, peak.data, a.size());
  return peak.result()[0];
}
