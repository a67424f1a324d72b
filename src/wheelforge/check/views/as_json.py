"""`inspect` and `check` as JSON. The schemas in report/schemas describe it."""

from collections.abc import Iterable, Sequence
from typing import Any

from wheelforge.binary.inventory import Binary, Inventory
from wheelforge.check.costs import (
    FUTURE_GPU,
    binaries_to_list,
    by_template,
    drop_effects,
    own_binaries,
    raw_by_target,
    tally,
    undecided_targets,
    unread_reasons,
)
from wheelforge.check.result import FileResult, Finding, GpuResult, SpecializedCode
from wheelforge.check.vendor import vendored_libraries
from wheelforge.check.views.verdicts import advice


def inspect_json(inventories: Sequence[Inventory]) -> dict[str, Any]:
    files = []
    for inventory in inventories:
        own = own_binaries(inventory)
        files.append(
            {
                "path": inventory.path,
                "size": inventory.size,
                "binaries": _binaries(inventory),
                "dropping": _dropping(own),
                "templates": [template._asdict() for template in by_template(own)],
            }
        )
    return {"files": files}


def check_json(results: Sequence[FileResult]) -> dict[str, Any]:
    """Describe the checked files. With no file at all, it is no pass."""
    ok = bool(results) and all(result.ok for result in results)
    return {"ok": ok, "files": [file_json(result) for result in results]}


def file_json(result: FileResult) -> dict[str, Any]:
    distribution = {} if result.name is None else {"name": result.name, "version": result.version}
    return {
        "path": result.path,
        **distribution,
        "size": result.inventory.size,
        "ok": result.ok,
        "cell": result.question.cell,
        "asked_targets": _strings(result.question.targets),
        "driver": result.driver,
        "gpus": {name: _gpu(gpu, advice(result, gpu)) for name, gpu in result.gpus.items()},
        "binaries": _binaries(result.inventory),
        "findings": [_finding(finding) for finding in result.findings],
        "specialized": [_specialized(code) for code in result.specialized],
        "run_time_compilers": list(result.run_time_compilers),
        "builds": list(result.builds),
    }


def _binaries(inventory: Inventory) -> list[dict[str, Any]]:
    vendored = vendored_libraries(inventory)
    return [_binary(binary, binary.path in vendored) for binary in binaries_to_list(inventory)]


def _binary(binary: Binary, vendored: bool) -> dict[str, Any]:
    raw = raw_by_target([binary])
    return {
        "path": binary.path,
        "format": binary.format,
        "bundled": vendored,
        "targets": {
            name: {**cost._asdict(), "raw_bytes": raw[name]} for name, cost in tally([binary]).items()
        },
        "unread": unread_reasons(binary),
    }


def _dropping(binaries: Sequence[Binary]) -> dict[str, Any]:
    changes = drop_effects(binaries)
    undecided = undecided_targets(binaries)
    found = {}
    for target, cost in tally(binaries).items():
        gpus = {}
        for gpu, change in changes.get(target, {}).items():
            gpus["future" if gpu == FUTURE_GPU else str(gpu)] = {
                "effect": change.effect,
                "lost_kernels": change.lost_kernels,
                "fallbacks": _strings(sorted(change.fallbacks)),
            }
        found[target] = {"bytes": cost.bytes, "gpus": gpus, "complete": target not in undecided}
    return found


def _specialized(code: SpecializedCode) -> dict[str, Any]:
    return {
        "binary": code.binary,
        "targets": _strings(code.targets),
        "kernels": sorted(code.kernels),
        "gpus": _strings(code.gpus),
    }


def _gpu(result: GpuResult, advice_line: str) -> dict[str, Any]:
    libraries = {each.binary: {"verdict": each.verdict, "common": each.common} for each in result.coverage}
    return {
        "verdict": result.verdict,
        "common": result.common,
        "advice": advice_line,
        "kernels": result.kernels,
        "running": result.running,
        "targets": _strings(result.targets),
        "driver": result.driver,
        "libraries": libraries,
        "builds": list(result.builds),
    }


def _finding(finding: Finding) -> dict[str, Any]:
    return {
        "code": finding.code,
        "severity": finding.severity,
        "binary": finding.binary,
        "kernels": list(finding.kernels),
        "gpus": _strings(finding.gpus),
        "targets": _strings(finding.targets),
        "symbols": list(finding.symbols),
        "facts": list(finding.facts),
        "driver": finding.driver,
        "builds": list(finding.builds),
        "accepted": finding.accepted,
        "message": finding.message,
    }


def _strings(values: Iterable[object]) -> list[str]:
    return [str(value) for value in values]
