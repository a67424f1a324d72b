"""Comparing what the native reader and cuobjdump find in one file."""

from collections.abc import Iterator
from dataclasses import replace

from wheelforge.binary.inventory import Binary, Image, Inventory

_MAX_FOR_A_BINARY = 10


def disagreements(native: Inventory, dumped: Inventory) -> tuple[str, ...]:
    """List the differences beyond cuobjdump's blind spots. Each starts with the binary's path."""
    ours = _by_path(native)
    theirs = _by_path(dumped)
    found: list[str] = []
    for key in ours | theirs:
        if key not in theirs:
            differences = ["only the own reader finds device code"]
        elif key not in ours:
            differences = ["only cuobjdump finds device code"]
        else:
            differences = list(_differences(ours[key], theirs[key]))
        if len(differences) > _MAX_FOR_A_BINARY:
            differences[_MAX_FOR_A_BINARY:] = [f"and {len(differences) - _MAX_FOR_A_BINARY} more differences"]
        for difference in differences:
            found.append(f"{key}: {difference}")
    return tuple(found)


def _by_path(inventory: Inventory) -> dict[str, Binary]:
    return {binary.path: binary for binary in inventory.binaries if binary.fatbins or binary.problems}


def _differences(ours: Binary, theirs: Binary) -> Iterator[str]:
    if failures := [problem for problem in theirs.problems if problem not in ours.problems]:
        yield from failures
    elif _images_per_fatbin(ours) != _images_per_fatbin(theirs):
        yield f"the own reader finds {_counts(ours)}, cuobjdump {_counts(theirs)}"
    else:
        for number, (our, their) in enumerate(zip(ours.fatbins, theirs.fatbins, strict=True), 1):
            for images in zip(our.images, their.images, strict=True):
                for difference in _image_differences(*images):
                    yield f"fatbin {number}: {difference}"


def _images_per_fatbin(binary: Binary) -> list[int]:
    return [len(fatbin.images) for fatbin in binary.fatbins]


def _counts(binary: Binary) -> str:
    return f"{len(binary.images)} entries in {len(binary.fatbins)} fatbins"


def _image_differences(ours: Image, theirs: Image) -> Iterator[str]:
    # cuobjdump shows the entry's label, which for a tile kernel lacks the `a` that the cubin itself carries.
    label_only = (
        ours.target and ours.target.suffix == "a" and replace(ours.target, suffix="") == theirs.target
    )
    if ours.target != theirs.target and not label_only:
        yield f"the own reader finds {ours.target} where cuobjdump finds {theirs.target}"
    elif ours.undecoded and not theirs.undecoded:
        yield f"only cuobjdump reads {ours.target}: {ours.undecoded}"
    else:
        for reader, names in (
            ("the own reader", ours.kernels - theirs.kernels),
            ("cuobjdump", theirs.kernels - ours.kernels),
        ):
            if names:
                more = f" and {len(names) - 1} more" if len(names) > 1 else ""
                yield f"only {reader} finds {min(names)}{more} in {ours.target}"
