"""The result of `diff` as a document and as JSON."""

from collections.abc import Iterator
from pathlib import PurePath

from wheelforge.check.result import GpuResult
from wheelforge.release.diff.compare import Diff, Loss, ReleaseDiff
from wheelforge.report.document import Document, Panel, Table, plain
from wheelforge.support.text import count, format_size, listed


def diff_document(release: ReleaseDiff) -> Document:
    panels = [panel for diff in release.files for panel in _file_panels(diff)]
    panels += [plain(f"error[file-lost] nothing takes the place of {old.name}") for old in release.dropped]
    return Document(panels)


def _file_panels(diff: Diff) -> Iterator[Panel]:
    yield plain(f"{PurePath(diff.old.path).name} →", PurePath(diff.new.path).name)
    yield Panel(table=_gpu_table(diff))
    yield Panel(table=_size_table(diff))
    yield Panel(notes=(_driver_change(*diff.drivers), f"{count(len(diff.gained), 'kernel')} gained"))
    lines = [
        f"{'accepted' if loss.accepted else 'error'}[{loss.code}] {loss.message}" for loss in diff.losses
    ]
    yield plain("\n".join(lines) or "no coverage is lost")


def diff_json(release: ReleaseDiff) -> dict[str, object]:
    files = list(map(_file_json, release.files))
    return {"ok": release.ok, "files": files, "dropped": list(map(str, release.dropped))}


def _file_json(diff: Diff) -> dict[str, object]:
    old_driver, new_driver = diff.drivers
    return {
        "old": diff.old.path,
        "new": diff.new.path,
        "ok": diff.ok,
        "gpus": {str(old.gpu): {"old": old.verdict, "new": new.verdict} for old, new in diff.gpus},
        "driver": {"old": old_driver, "new": new_driver},
        "bytes": {str(target): {"old": old, "new": new} for target, (old, new) in diff.sizes.items()},
        "gained": diff.gained,
        "losses": list(map(_loss_json, diff.losses)),
    }


def _loss_json(loss: Loss) -> dict[str, object]:
    return {
        "code": loss.code,
        "gpu": loss.gpu and str(loss.gpu),
        "kernels": loss.kernels,
        "accepted": loss.accepted,
        "message": loss.message,
    }


def _gpu_table(diff: Diff) -> Table:
    rows = []
    for old, new in diff.gpus:
        first_loss = next((loss.code for loss in diff.losses if loss.gpu == old.gpu), "")
        rows.append((str(old.gpu), old.gpu.products, _verdict(old), _verdict(new), first_loss))
    return Table(("GPU", "", "old", "new", "loss"), tuple(rows))


def _size_table(diff: Diff) -> Table:
    rows = [(str(target), _size(old), _size(new)) for target, (old, new) in diff.sizes.items()]
    rows.append(("whole file", _size(diff.old.inventory.size), _size(diff.new.inventory.size)))
    return Table(("target", "old", "new"), tuple(rows), numeric=frozenset({1, 2}))


def _verdict(gpu: GpuResult) -> str:
    if gpu.verdict == "partial":
        return f"partial {gpu.running:,}/{gpu.kernels:,}"
    if gpu.verdict == "none":
        return "none"
    return f"{gpu.verdict} {listed(gpu.targets)}"


def _size(size: int) -> str:
    return format_size(size) if size else "-"


def _driver_change(old: int | None, new: int | None) -> str:
    if old == new:
        return f"the driver floor stays {old or 'unknown'}"
    verb = "rises" if old and new and new > old else "goes"
    return f"the driver floor {verb} from {old or 'unknown'} to {new or 'unknown'}"
