from setuptools import setup
from torch.utils.cpp_extension import BuildExtension, CUDAExtension

setup(
    name="torch-extension",
    version="1.0",
    packages=["torch_extension"],
    ext_modules=[CUDAExtension("torch_extension._C", ["csrc/softplus.cu"])],
    cmdclass={"build_ext": BuildExtension},
)
