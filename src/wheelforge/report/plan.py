"""A plan, for people and as JSON."""

import textwrap
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from wheelforge.cuda import Gpu, Target
from wheelforge.cuda.gpu import KNOWN_GPUS
from wheelforge.cuda.selection import best_target
from wheelforge.cuda.spelling import names
from wheelforge.plan.cell import BuildSpec, Cell, Plan
from wheelforge.report.bundle_plan import bundles_json, bundles_text
from wheelforge.support.redaction import redact

_WIDTH = 100


def plan_json(plan: Plan, cells: Sequence[Cell]) -> dict[str, Any]:
    left_out = []
    for cell_id, reason in plan.left_out.items():
        left_out.append({"id": cell_id, "reason": reason})
    return {
        "schema": 1,
        "cells": [_cell_json(cell) for cell in cells],
        "bundles": bundles_json(plan, cells),
        "left_out": left_out,
        "warnings": list(plan.warnings),
    }


def _cell_json(cell: Cell) -> dict[str, Any]:
    modules = {}
    for module in cell.modules:
        modules[module.name] = {"targets": list(map(str, module.targets)), "off": module.off}
    return {
        "id": cell.id,
        "cuda": cell.cuda_version,
        "python": cell.python,
        "torch": cell.torch,
        "platform": cell.platform,
        "sm_set": cell.sm_set,
        "targets": list(map(str, cell.targets)),
        "gpus": _gpus_json(cell),
        "modules": modules,
        "layout": "split" if cell.split else "fat",
        "builds": list(map(_build_json, cell.build_specs)),
    }


def _gpus_json(cell: Cell) -> dict[str, Any]:
    promised = {promise.gpu for promise in cell.gpus}
    gpus = {}
    for gpu, target in _loaded_targets(cell).items():
        verdict = "jit" if target.ptx else "native"
        gpus[str(gpu)] = {"verdict": verdict, "runs": str(target), "promised": gpu in promised}
    return gpus


def _loaded_targets(cell: Cell) -> dict[Gpu, Target]:
    """What each GPU would load. No Tegra GPU sits beside an x86_64 CPU, so those show only if promised."""
    gpus = {promise.gpu for promise in cell.gpus}
    for gpu in KNOWN_GPUS:
        if cell.platform.has_tegra_gpus or not gpu.is_tegra:
            gpus.add(gpu)
    loaded = {}
    for gpu in sorted(gpus):
        if target := best_target(cell.targets, gpu, cell.stand_ins):
            loaded[gpu] = target
    return loaded


def _build_json(spec: BuildSpec) -> dict[str, Any]:
    return {
        "targets": list(map(str, spec.targets)),
        "env": _redacted(spec.env),
        "cmake_defines": _redacted(spec.cmake_defines),
        "nvcc_flags": list(map(redact, spec.nvcc_flags)),
    }


def _redacted(variables: Mapping[str, str]) -> dict[str, str]:
    return {name: redact(value) for name, value in variables.items()}


def plan_text(plan: Plan, cells: Sequence[Cell]) -> str:
    """Cells that differ only in Python share one block."""
    groups: dict[tuple[str, str], list[str]] = {}
    for cell in cells:
        details = "\n".join(_details(cell))
        groups.setdefault((cell.family, details), []).append(cell.id)
    blocks = []
    for (_, details), ids in groups.items():
        heading = _wrapped("  ".join(ids))
        blocks.append("\n".join([*heading, details]))
    blocks += bundles_text(plan, cells)
    if plan.left_out:
        reasons = [f"  {name}: {reason}" for name, reason in plan.left_out.items()]
        blocks.append("\n".join(["left out", *reasons]))
    blocks.append(_total(len(cells), len(plan.cells)))
    return "\n\n".join(blocks)


def _total(selected: int, planned: int) -> str:
    noun = "cell" if planned == 1 else "cells"
    if selected < planned:
        return f"{selected} of {planned} {noun}"
    return f"{selected} {noun}"


def _details(cell: Cell) -> Iterator[str]:
    yield from _row("targets", names(cell.targets))
    if cell.split:
        yield from _row("groups", " | ".join(names(spec.targets) for spec in cell.build_specs))
    yield from _row("variant", cell.release_label.variant)
    for module in cell.modules:
        built_for = f"off, {module.off}" if module.off else names(module.targets)
        yield from _row("module", f"{module.name}: {built_for}")
    nvcc_flags = []
    cmake_arguments = []
    for spec in cell.build_specs:
        nvcc_flags.append(" ".join(spec.nvcc_flags))
        cmake_arguments.append(_cmake_arguments(spec))
    yield from _row("nvcc", _alternatives(nvcc_flags))
    yield from _row("cmake", _alternatives(cmake_arguments))
    promises = []
    for promise in cell.gpus:
        promises.append(f"{promise.gpu} (JIT)" if promise.jit else str(promise.gpu))
    yield from _row("promises", ", ".join(promises))
    yield from _runs_on(cell)


def _cmake_arguments(spec: BuildSpec) -> str:
    return " ".join(f"-D{name}={value}" for name, value in spec.cmake_defines.items())


def _runs_on(cell: Cell) -> Iterator[str]:
    """A row for each target, with the GPUs that would load it."""
    gpus_by_target: dict[Target, list[str]] = {}
    for gpu, target in _loaded_targets(cell).items():
        note = gpu.products if target.runs_on(gpu) else "stand-in"
        gpus_by_target.setdefault(target, []).append(f"{gpu} ({note})" if note else str(gpu))
    width = max((len(str(target)) for target in gpus_by_target), default=0)
    title = "runs on"
    for target, gpus in gpus_by_target.items():
        how = "by JIT: " if target.ptx else ""
        yield from _row(title, how + ", ".join(gpus), prefix=f"{target!s:{width}}  ")
        title = ""


def _alternatives(texts: Iterable[str]) -> str:
    """The builds of a split wheel side by side, or just one where they agree."""
    return redact(" | ".join(dict.fromkeys(texts)))


def _row(title: str, text: str, prefix: str = "") -> list[str]:
    return _wrapped(text, f"  {title:10}{prefix}")


def _wrapped(text: str, prefix: str = "") -> list[str]:
    if len(prefix + text) <= _WIDTH:
        return [prefix + text] if text else []
    indent = " " * len(prefix)
    return textwrap.wrap(
        text,
        _WIDTH,
        initial_indent=prefix,
        subsequent_indent=indent,
        break_long_words=False,
        break_on_hyphens=False,
    )
