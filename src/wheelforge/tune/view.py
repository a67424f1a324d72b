"""The result of `tune`, as a document and as JSON."""

from pathlib import Path
from typing import Any

from wheelforge.report.document import Block, Document, Panel, Table, plain
from wheelforge.support.text import count, listed
from wheelforge.tune.prove import FileResult, Tuning


def tuning_document(tuning: Tuning, output: Path) -> Document:
    blocks: list[Block] = []
    if tuned := [file for file in tuning.files if file.seconds_after is not None]:
        header = ("file", "before", "after", "compiled", "includes")
        table = Table(header, tuple(map(_row, tuned)), numeric=frozenset({1, 2}), names=frozenset({0}))
        blocks.append(Panel(table=table, indented=False))
    if bound := [f"{file.path}: {file.reason}" for file in tuned if file.reason]:
        blocks.append(Panel("still compiled for each Python", notes=tuple(bound)))
    if left := [f"{file.path}: {file.reason}" for file in tuning.files if file.seconds_after is None]:
        blocks.append(Panel("left alone", notes=tuple(left)))
    lines = (
        _proof(tuning) if tuning.patch else [f"no patch, since there is nothing to gain: {tuning.message}"]
    )
    if tuning.own_seconds:
        cpu = f"{tuning.own_cpu_seconds:.0f} s of CPU time"
        lines.append(f"tune took {tuning.own_seconds:.0f} s, and its compilers {cpu}")
    if tuning.patch:
        lines.append(f"wrote {output}. Apply it with `git apply`, or list it last in the matrix's `patches`")
    return Document([*blocks, plain(*lines)])


def _row(file: FileResult) -> tuple[str, ...]:
    compiled = "once for all Pythons" if file.once_for_all_pythons else "for each Python"
    times = f"{file.seconds_before:.1f} s", f"{file.seconds_after:.1f} s"
    return file.path, *times, compiled, listed(file.headers, 2)


def _proof(tuning: Tuning) -> list[str]:
    before, after = tuning.seconds_before, tuning.seconds_after
    kernels = count(tuning.kernels, "kernel") + (f" for {listed(tuning.targets)}" if tuning.targets else "")
    saved = f"{before - after:.1f} s saved"
    lines = [
        f"{tuning.cell.id} compiles in {after:.1f} s of CPU time, not {before:.1f} s: {saved}",
        f"the same both ways: {kernels}, the host functions, and {count(tuning.symbols, 'exported symbol')}",
    ]
    cells = (tuning.cell, *tuning.also_built)
    if tested := [cell.id for cell in cells if not cell.is_tested_merged]:
        lines.append(f"built, imported and tested with the patch: {listed(tested)}")
    if untested := [cell.id for cell in cells if cell.is_tested_merged]:
        lines.append(f"built with the patch, and left for `build` to test once merged: {listed(untested)}")
    return lines


def tuning_json(tuning: Tuning, output: Path) -> dict[str, Any]:
    return {
        "ok": True,
        "cell": tuning.cell.id,
        "patch": str(output) if tuning.patch else None,
        "message": tuning.message or None,
        "cpu_seconds": {"before": round(tuning.seconds_before, 1), "after": round(tuning.seconds_after, 1)},
        "files": list(map(_file_json, tuning.files)),
        "compared": {"kernels": tuning.kernels, "targets": tuning.targets, "symbols": tuning.symbols},
        "also_built": [cell.id for cell in tuning.also_built],
        "cost": {"seconds": round(tuning.own_seconds, 1), "cpu_seconds": round(tuning.own_cpu_seconds, 1)},
    }


def _file_json(file: FileResult) -> dict[str, Any]:
    after = file.seconds_before if file.seconds_after is None else file.seconds_after
    return {
        "path": file.path,
        "status": "left" if file.seconds_after is None else "tuned",
        "headers": file.headers,
        "reason": file.reason or None,
        "once_for_all_pythons": file.once_for_all_pythons,
        "cpu_seconds": {"before": round(file.seconds_before, 1), "after": round(after, 1)},
    }
