"""Finding the cell that a wheel was built for."""

from collections.abc import Sequence

from wheelforge.binary.inventory import Inventory, compilers_of
from wheelforge.check.contents import FileContents
from wheelforge.check.vendor import runtime_major, vendored_libraries
from wheelforge.plan.cell import Cell, Plan
from wheelforge.plan.question import question_for
from wheelforge.support.errors import InputError
from wheelforge.support.text import listed
from wheelforge.wheel.label import fits_build, labels_of
from wheelforge.wheel.name import WheelName
from wheelforge.wheel.tags import installs_in


def cell_named(plan: Plan, cell_id: str) -> Cell:
    for cell in plan.cells:
        if cell.id == cell_id:
            return cell
    raise InputError(f"{plan.path} has no cell {cell_id!r}. It has: {_ids(plan.cells)}")


def find_cell(plan: Plan, contents: FileContents) -> Cell:
    """By label and tags; without a label, by the compiler. Never by targets, which are in question."""
    path = contents.inventory.path
    name = contents.wheel.name if contents.wheel else None
    cells = []
    for cell in plan.cells:
        if name is None or (has_tags(name, cell) and _has_label(name, cell)):
            cells.append(cell)
    has_label = name is not None and bool(labels_of(name))
    if not has_label:
        cells = _by_toolkit(contents.inventory, cells)
    if not cells:
        raise InputError(
            f"{path}: no cell of {plan.path} has this file's CUDA version, label, Python and platform\n"
            f"  The cells: {_ids(plan.cells)}\n  To hold it to one of them all the same, use --cell ID."
        )
    if any(question_for(cell) != question_for(cells[0]) for cell in cells):
        raise InputError(
            f"{path}: it could be from several cells of {plan.path}, and they promise different things\n"
            f"  Choose one with --cell ID: {_ids(cells)}"
        )
    return cells[0]


def has_tags(name: WheelName, cell: Cell) -> bool:
    return installs_in(name, cell.python, cell.platform)


def _has_label(name: WheelName, cell: Cell) -> bool:
    variant = cell.release_label.variant
    if name.variant and variant:
        return name.variant == variant and (name.version.local or "").endswith(cell.local_label)
    return fits_build(name, cell.toolkit, cell.local_label)


def _by_toolkit(inventory: Inventory, cells: list[Cell]) -> list[Cell]:
    """The cells whose toolkit compiled the file; failing that, those whose runtime it links."""
    if len({cell.toolkit for cell in cells}) <= 1:
        return cells
    vendored = vendored_libraries(inventory)
    own_binaries = []
    runtimes = set()
    for binary in inventory.binaries:
        if binary.path not in vendored:
            own_binaries.append(binary)
            if major := runtime_major(binary):
                runtimes.add(major)
    if compilers := compilers_of(own_binaries):
        return [cell for cell in cells if cell.toolkit in compilers]
    if runtimes:
        return [cell for cell in cells if cell.toolkit and cell.toolkit.major in runtimes]
    return cells


def _ids(cells: Sequence[Cell]) -> str:
    return listed((cell.id for cell in cells), 12)
