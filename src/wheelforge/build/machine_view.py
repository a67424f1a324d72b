"""The results of `cache` and `doctor`, which describe this machine, as documents and as JSON."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

from wheelforge.compiler.cache import Exported, Imported
from wheelforge.report.document import Document, plain
from wheelforge.support.errors import InputError
from wheelforge.support.folders import cache_folder
from wheelforge.support.text import format_size

if TYPE_CHECKING:  # It is slow to import.
    from wheelforge.build.doctor import Observation


def usage_document(usage: Mapping[str, int], limit: int, freed: int | None) -> Document:
    """Show the bytes in each folder of the cache. `freed` is None unless it was pruned."""
    sizes = {**usage, "total": sum(usage.values()), "limit": limit}
    if freed is not None:
        sizes["freed"] = freed
    lines = [f"  {name:<14}{format_size(size):>10}" for name, size in sizes.items()]
    return Document([plain(str(cache_folder()), *lines)])


def usage_json(usage: Mapping[str, int], limit: int, freed: int | None) -> dict[str, Any]:
    return {"folder": str(cache_folder()), "limit": limit, "freed": freed or 0, "parts": usage}


def export_document(path: Path, exported: Exported) -> Document:
    return Document([plain(f"{path}: {entries(exported.entries)}, {format_size(path.stat().st_size)}")])


def export_json(path: Path, exported: Exported) -> dict[str, Any]:
    return {"file": str(path), "size": path.stat().st_size, **asdict(exported)}


def import_document(results: Sequence[tuple[Path, Imported | InputError]]) -> Document:
    """Show a line for each file that was imported. The errors of the others went to standard error."""
    lines = []
    for path, result in results:
        if isinstance(result, Imported):
            lines.append(f"{path}: {entries(result.entries)}, {result.added:,} new")
    return Document([plain(*lines)])


def import_json(results: Sequence[tuple[Path, Imported | InputError]]) -> dict[str, Any]:
    files = []
    for path, result in results:
        if isinstance(result, Imported):
            files.append({"file": str(path), **asdict(result), "error": None})
        else:
            files.append({"file": str(path), "entries": 0, "added": 0, "error": str(result)})
    return {"files": files}


def entries(number: int) -> str:
    return "1 entry" if number == 1 else f"{number:,} entries"


def doctor_document(observations: Sequence["Observation"]) -> Document:
    lines = []
    for observation in observations:
        prefix = f"{observation.status:<9}{observation.topic:<13}"
        indent = " " * len(prefix)
        lines.append(prefix + observation.message.replace("\n", f"\n{indent}"))
    return Document([plain(*lines)])


def doctor_json(observations: Sequence["Observation"], ok: bool) -> dict[str, Any]:
    return {"ok": ok, "topics": list(map(asdict, observations))}
