"""Which inputs of a wheel have changed since it was built. Both `build` and `verify` ask here."""

from collections.abc import Iterable
from typing import Literal

from wheelforge.plan.cell import Cell
from wheelforge.plan.digest import settings_digest
from wheelforge.wheelhouse.manifest import Manifest

Input = Literal["source", "file_order", "settings", "lock", "context"]
"""Named like the manifest's fields. For files outside the project, see `host_inputs.changed`."""


def changed_inputs(
    manifest: Manifest,
    *,
    source: str,
    cells: Iterable[Cell] = (),
    lock: str | None = None,
    file_order: str | None = None,
    context: str | None = None,
) -> list[Input]:
    """Compare a manifest with today's digests, and with the settings of `cells`.

    What is not given is not compared. `verify` gives neither `file_order` nor `context`, because they
    describe the machine that built the wheel, and it often runs on another.
    """
    changed: list[Input] = []
    if manifest.source != source:
        changed.append("source")
    elif file_order is not None and manifest.file_order not in ("", file_order):
        changed.append("file_order")
    if any(settings_digest(cell) != manifest.settings for cell in cells):
        changed.append("settings")
    if lock is not None and manifest.lock != lock:
        changed.append("lock")
    if context is not None and manifest.context != context:
        changed.append("context")
    return changed
