// Kernel, launch and binding in one file that includes Python.h, as most torch extensions have it.
#include <torch/extension.h>

#include <ATen/cuda/CUDAContext.h>
#include <c10/cuda/CUDAGuard.h>

template <typename T>
__global__ void softplus_kernel(const T* input, T* output, int64_t n) {
  int64_t i = blockIdx.x * int64_t{blockDim.x} + threadIdx.x;
  if (i < n) output[i] = input[i] > 20 ? input[i] : log1p(exp(input[i]));
}

torch::Tensor softplus(const torch::Tensor& tensor) {
  TORCH_CHECK(tensor.is_cuda(), "softplus needs a CUDA tensor");
  const c10::cuda::CUDAGuard guard(tensor.device());
  const auto input = tensor.contiguous();
  auto output = torch::empty_like(input);
  AT_DISPATCH_FLOATING_TYPES(input.scalar_type(), "softplus", [&] {
    softplus_kernel<<<input.numel() / 256 + 1, 256, 0, at::cuda::getCurrentCUDAStream()>>>(
        input.data_ptr<scalar_t>(), output.data_ptr<scalar_t>(), input.numel());
  });
  C10_CUDA_KERNEL_LAUNCH_CHECK();
  return output;
}

PYBIND11_MODULE(TORCH_EXTENSION_NAME, module) { module.def("softplus", &softplus); }
