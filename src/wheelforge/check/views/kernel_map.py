"""The data of the HTML report's map: the state of each kernel on each GPU, or in each target."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

from wheelforge.binary.inventory import Binary, Inventory
from wheelforge.check.costs import images_by_target, tally
from wheelforge.check.coverage.loading import seems_stub, union
from wheelforge.check.names import demangle
from wheelforge.check.result import Coverage, FileResult
from wheelforge.report.document import KernelMap, KernelRow

# A state is one letter, to keep the page small. The letters are also classes in report/page/map.css.
PRESENT = "n"
JIT = "j"
STUB = "s"
UNKNOWN = "u"
ABSENT = "m"
NOT_BUILT = "x"
_WORST_FIRST = (ABSENT, UNKNOWN, STUB, JIT)
_LONGEST_NAME = 2000

_GPU_LEGEND = {
    PRESENT: "native",
    JIT: "by JIT",
    STUB: "probable stub",
    UNKNOWN: "unknown",
    ABSENT: "missing",
    NOT_BUILT: "not for it",
}
_TARGET_LEGEND = {
    PRESENT: "present",
    STUB: "no body",
    ABSENT: "absent",
    NOT_BUILT: "target not in this binary",
}


def by_gpu(result: FileResult) -> KernelMap:
    """Map how each kernel runs on each GPU of a check."""
    gpus = list(result.gpus)
    coverage_by_binary: dict[str, dict[str, Coverage]] = defaultdict(dict)
    for gpu, gpu_result in result.gpus.items():
        for coverage in gpu_result.coverage:
            coverage_by_binary[coverage.binary][gpu] = coverage
    rows = {binary: _gpu_rows(coverages, gpus) for binary, coverages in coverage_by_binary.items()}
    return _map("Kernels by GPU", gpus, _GPU_LEGEND, rows)


def by_target(inventory: Inventory) -> KernelMap:
    """Map which targets have each kernel."""
    targets = [target for target, cost in tally(inventory.binaries).items() if cost.kernels]
    rows = {binary.path: _target_rows(binary, targets) for binary in inventory.binaries}
    return _map("Kernels by target", targets, _TARGET_LEGEND, rows)


def _map(
    title: str, columns: Sequence[str], legend: Mapping[str, str], states: Mapping[str, Mapping[str, str]]
) -> KernelMap:
    """Make a map with the worst rows first. `states` is by binary, and then by mangled kernel name."""
    binaries = [binary for binary, kernels in states.items() if kernels]
    rows = []
    for position, binary in enumerate(binaries):
        for kernel, letters in states[binary].items():
            rows.append(KernelRow(demangle(kernel)[:_LONGEST_NAME], position, letters))
    rows.sort(key=lambda row: ([state not in row.states for state in _WORST_FIRST], row))
    return KernelMap(title, columns, binaries, legend, rows)


def _gpu_rows(coverage_by_gpu: Mapping[str, Coverage], gpus: Sequence[str]) -> dict[str, str]:
    rows = {}
    for kernel in union(coverage.kernels for coverage in coverage_by_gpu.values()):
        rows[kernel] = "".join(_state_on_gpu(kernel, coverage_by_gpu.get(gpu)) for gpu in gpus)
    return rows


def _state_on_gpu(kernel: str, coverage: Coverage | None) -> str:
    if coverage is None or kernel not in coverage.kernels:
        return NOT_BUILT
    if kernel in coverage.missing:
        return ABSENT
    if kernel in coverage.unknown:
        return UNKNOWN
    if kernel in coverage.stubs:
        return STUB
    return JIT if kernel in coverage.jit else PRESENT


def _target_rows(binary: Binary, targets: Sequence[str]) -> dict[str, str]:
    images = images_by_target(binary)
    kernels: dict[str, set[str]] = defaultdict(set)
    stubs: dict[str, set[str]] = defaultdict(set)
    for target in targets:
        for image in images.get(target, ()):
            kernels[target].update(image.kernels)
            stubs[target].update(seems_stub(image))
    rows = {}
    for kernel in union(kernels.values()):
        rows[kernel] = "".join(_state_in_target(kernel, kernels[each], stubs[each]) for each in targets)
    return rows


def _state_in_target(kernel: str, kernels: set[str], stubs: set[str]) -> str:
    if kernel in stubs:
        return STUB
    if kernel in kernels:
        return PRESENT
    return ABSENT if kernels else NOT_BUILT
