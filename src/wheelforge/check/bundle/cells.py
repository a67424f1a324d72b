"""Finding the bundle of a matrix that a wheel was built as."""

from wheelforge.check.cells import cell_named, has_tags
from wheelforge.check.contents import FileContents
from wheelforge.plan.bundle import Bundle, bundle_with, bundles_of
from wheelforge.plan.cell import Plan
from wheelforge.support.errors import InputError
from wheelforge.support.text import listed
from wheelforge.wheel.label import fits_build, version_labels
from wheelforge.wheel.name import WheelName, escape


def find_bundle(plan: Plan, contents: FileContents, cell_id: str | None) -> Bundle | None:
    """None for a file that is to be held to one cell, such as a cell's own wheel before it is merged."""
    bundles = bundles_of(plan.cells)
    path = contents.inventory.path
    if contents.bundle and not bundles:
        raise InputError(f"{path}: it is a bundle, but {plan.path} has no `bundle`. Check it without -m")
    if not bundles or contents.wheel is None:
        return None
    name = contents.wheel.name
    if not contents.bundle and (cell_id or _has_a_cells_label(name, plan)):
        return None
    if cell_id:
        return bundle_with(cell_named(plan, cell_id), plan.cells)

    fitting = [bundle for bundle in bundles if _could_be(bundle, name)]
    if not fitting:
        raise InputError(
            f"{path}: no bundle of {plan.path} has this file's label, Python and platform\n"
            f"  The bundles: {listed([bundle.id for bundle in bundles], 12)}\n"
            "  To hold it to one of them all the same, name one of its cells with --cell ID."
        )
    # An abi3 wheel fits several. It has to be complete for the oldest Python that it claims.
    return min(fitting, key=lambda bundle: (-_label_length(bundle), bundle.cells[0].python_version))


def _has_a_cells_label(name: WheelName, plan: Plan) -> bool:
    return bool(version_labels(name)) and any(
        fits_build(name, cell.toolkit, cell.local_label) for cell in plan.cells
    )


def _could_be(bundle: Bundle, name: WheelName) -> bool:
    cell = bundle.cells[0]
    label = cell.release_label
    local = f"_{escape(name.version.local or '')}"
    return (
        has_tags(name, cell)
        and (not label.local or local.endswith(f"_{escape(label.local)}"))
        and escape(name.distribution).endswith(escape(label.name_suffix))
        and (name.variant or "") == label.variant
    )


def _label_length(bundle: Bundle) -> int:
    """A wheel labelled `torch2.11.big` also ends as one without a label would."""
    return len(bundle.cells[0].release_label.local)
