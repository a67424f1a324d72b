"""How the time and memory of `wheelforge check` grow with the number of kernels.

    python benchmarks/check_scaling.py

The wheels are synthetic: 100 kernels to a fatbin, names of 200 characters, four targets. torch has about
20,000 kernels.
"""

import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from measuring import check

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))
import binary_samples as samples


def write_wheel(path, kernels):
    def fatbin(first):
        names = [f"_Z200k{number:0199}v" for number in range(first, first + 100)]
        targets = (80, 86, 89, 90)
        return samples.fatbin(
            *(samples.entry(samples.cubin(names, sm), sm=sm, compression="lz4") for sm in targets)
        )

    members = {
        "demo/libdemo.so": samples.library(b"".join(map(fatbin, range(0, kernels, 100)))),
        "demo-1.0.dist-info/METADATA": "Metadata-Version: 2.1\nName: demo\nVersion: 1.0\n",
        "demo-1.0.dist-info/WHEEL": "Wheel-Version: 1.0\nTag: py3-none-linux_x86_64\n",
    }
    path.write_bytes(samples.zipped(members))


def main():
    print("| Kernels | Seconds | Peak, MB |\n|--:|--:|--:|")
    with tempfile.TemporaryDirectory() as folder, ProcessPoolExecutor(1) as pool:
        wheel = Path(folder, "demo-1.0-py3-none-linux_x86_64.whl")
        for kernels in (2_000, 20_000, 200_000):
            pool.submit(
                write_wheel, wheel, kernels
            ).result()  # Aside, or its memory would count as the check's.
            cost = min((check(wheel) for _ in range(3)), key=lambda cost: cost.seconds)
            print(f"| {kernels:,} | {cost.seconds:.2f} | {cost.megabytes:.0f} |", flush=True)


if __name__ == "__main__":
    main()
