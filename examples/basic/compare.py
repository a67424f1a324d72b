"""Launch each kernel and compare its result with the CPU's. Needs the wheel installed, and a GPU."""

import random

import basic

numbers = random.Random(0)
x, y = ([numbers.randrange(-1000, 1000) for _ in range(5000)] for _ in range(2))
data = numbers.randbytes(5000)

assert basic.saxpy(3, x, y) == [3 * left + right for left, right in zip(x, y)]  # noqa: B905 (Python 3.9)
assert basic.histogram(data) == [data.count(value) for value in range(256)]
peak, arch = basic.max_relu(x, y)
assert peak == max(*x, *y, 0)
print(f"all three kernels agree with the CPU; __CUDA_ARCH__ was {arch}")
