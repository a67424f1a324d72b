"""How time and memory grow: of `check` with the number of kernels, and of `plan` with that of cells.

    python benchmarks/scaling.py

The wheels are synthetic: 100 kernels to a fatbin, names of 200 characters, four targets. torch has about
20,000 kernels.
"""

import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from measuring import check, run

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


def kernels_table():
    print("| Kernels | Seconds | Peak, MB |\n|--:|--:|--:|")
    with tempfile.TemporaryDirectory() as folder, ProcessPoolExecutor(1) as pool:
        wheel = Path(folder, "demo-1.0-py3-none-linux_x86_64.whl")
        for kernels in (2_000, 20_000, 200_000):
            # Aside, or its memory would count as the check's.
            pool.submit(write_wheel, wheel, kernels).result()
            cost = min((check(wheel) for _ in range(3)), key=lambda cost: cost.seconds)
            print(f"| {kernels:,} | {cost.seconds:.2f} | {cost.megabytes:.0f} |", flush=True)


def cells_table():
    print("\n| Cells | Seconds | Peak, MB |\n|--:|--:|--:|")
    with tempfile.NamedTemporaryFile("w", suffix=".yaml") as file:
        for cells in (1_000, 10_000, 50_000):
            sets = "".join(f"  s{number}: [80, 86, 90+ptx]\n" for number in range(cells // 25))
            axes = "cuda: [12.6, 12.8, 12.9, 13.0, 13.2]\npython: [3.10, 3.11, 3.12, 3.13, 3.14]\n"
            Path(file.name).write_text(f"{axes}sm:\n{sets}")
            cost, code = run([sys.executable, "-m", "wheelforge", "plan", "-m", file.name])
            assert code == 0
            print(f"| {cells:,} | {cost.seconds:.2f} | {cost.megabytes:.0f} |", flush=True)


if __name__ == "__main__":
    kernels_table()
    cells_table()
