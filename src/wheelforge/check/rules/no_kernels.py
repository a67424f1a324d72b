"""Of no kernels, everything is true. So a file without kernels of its own fails."""

from collections.abc import Iterator

from wheelforge.check.case import Case
from wheelforge.check.names import listed
from wheelforge.check.result import Finding


def findings(case: Case) -> Iterator[Finding]:
    if case.own:
        return
    lines = ["no CUDA kernel of the project's own is in this file"]
    bundled = [part.binary.path for part in case.parts]
    if bundled:
        lines.append(f"NVIDIA's libraries do not stand in for them: {listed(bundled)}")
    if any(binary.fatbins and binary.path not in bundled for binary in case.inventory.binaries):
        lines.append("It has device images, but none with a kernel: linking with nvcc adds an empty one.")
    lines.append(
        "A setup.py that sees no GPU often skips CUDA. Set FORCE_CUDA=1, or the project's own switch."
    )
    yield Finding("no-kernels", "\n".join(lines))
