"""The reader that takes targets and kernels from NVIDIA's cuobjdump, and its comparison with the native one.

cuobjdump prints entries one after another and never says where a fatbin ends. So the boundaries come from
the container headers, and the two lists of entries must be equally long.
"""

import functools
import mmap
import re
import sys
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from pathlib import Path

from wheelforge.binary.byte_range import ByteRange, DamageError
from wheelforge.binary.formats import ptx
from wheelforge.binary.formats.identify import binary_format
from wheelforge.binary.inventory import Binary, BinaryFormat, Fatbin, Image, Inventory
from wheelforge.binary.limits import Budget
from wheelforge.binary.readers import host, walk
from wheelforge.cuda import Target
from wheelforge.support import process

# cuobjdump needs six times the size of its input in memory.
BATCH_SIZE = 64 * 2**20
_NO_DEVICE_CODE = "does not contain device code"
_HEADING = re.compile(rb"\n\t?Fatbin ([^\n]+) code:\n")
_ARCH = re.compile(rb"arch = sm_(\d+)([af]?)\n")
_KERNEL = re.compile(rb"\nSTT_FUNC +\w+ +STO_ENTRY +(U +)?([^\n]+)")
_PTX_START = re.compile(rb"^[ \t]*\.version\s", re.MULTILINE)

_MAX_FOR_A_BINARY = 10


@dataclass(frozen=True)
class _DumpEntry:
    """One entry of a fatbin. Only cubins and PTX have kernels."""

    target: Target | None
    kernels: frozenset[str] = frozenset()
    ptx_isa: tuple[int, int] | None = None


def read_inventory(path: Path, cuobjdump: Path) -> Inventory:
    """List the device code in a file. Unlike the native reader, this tells neither stubs nor the toolkit."""
    return walk.read_input(path, functools.partial(_read_binary, cuobjdump.absolute()))


def _read_binary(
    cuobjdump: Path, name: str, format: BinaryFormat, source: ByteRange, budget: Budget
) -> Binary:
    with tempfile.TemporaryDirectory(prefix="wheelforge-") as folder:
        copy = _write(Path(folder, "binary"), [source])
        with copy.open("rb") as file:
            located = host.locate(name, format, ByteRange.of_file(file), lambda image, *_: image, budget)
            binary = located.binary
            fatbins = list(binary.fatbins)
            try:
                for indices, batch in _inputs(located, copy):
                    budget.spend(0)  # Notices a cancelled reading.
                    entries = _dump(cuobjdump, batch, budget)
                    filled = _with_kernels([fatbins[index] for index in indices], entries)
                    for index, fatbin in zip(indices, filled, strict=True):
                        fatbins[index] = fatbin
            except DamageError as error:
                return replace(binary, fatbins=(), problems=(*binary.problems, str(error)))
    return replace(binary, fatbins=tuple(fatbins))


def _inputs(located: host.LocatedBinary, copy: Path) -> Iterator[tuple[list[int], Path]]:
    """Yield the files to run cuobjdump on, each with the indices of the fatbins in it.

    An ELF file goes in as it is. What cuobjdump would not find there (fatbins in data sections, in Windows
    libraries or behind stripped headers) is cut out for it, and so is a large library, in batches.
    """
    binary = located.binary
    fatbin_ranges = located.fatbin_ranges
    left = list(range(len(fatbin_ranges)))
    if binary.format == "elf" and located.has_sections and copy.stat().st_size <= BATCH_SIZE:
        linked = []
        relocatable = []
        left = []
        for index, fatbin in enumerate(binary.fatbins):
            if fatbin.embedded:
                left.append(index)
            elif fatbin.relocatable:
                relocatable.append(index)
            else:
                linked.append(index)
        yield linked + relocatable, copy  # The order in which cuobjdump prints them.
    batch: list[int] = []
    size = 0
    for index in left:
        loose = binary_format(fatbin_ranges[index])
        if loose == "cubin":
            yield [index], _write(copy.with_name("loose.cubin"), [fatbin_ranges[index]])
        elif loose == "fatbin":  # It takes no PTX file, whose kernels are plain text.
            batch.append(index)
            size += fatbin_ranges[index].size
        if batch and (size >= BATCH_SIZE or index == left[-1]):
            yield batch, _write(copy.with_name("batch.fatbin"), [fatbin_ranges[index] for index in batch])
            batch = []
            size = 0


def _write(path: Path, sources: Sequence[ByteRange]) -> Path:
    with path.open("wb") as file:
        for source in sources:
            file.writelines(source.pieces())
    return path


def _with_kernels(fatbins: Sequence[Fatbin], dumped: Sequence[_DumpEntry]) -> list[Fatbin]:
    """Fill in each image of the fatbins from the entry that cuobjdump printed at its position."""
    expected = sum(len(fatbin.images) for fatbin in fatbins)
    if len(dumped) != expected:
        raise DamageError(f"cuobjdump lists {len(dumped)} entries where the fatbins' headers list {expected}")
    entries = iter(dumped)
    filled = []
    for fatbin in fatbins:
        images = tuple(_image(header, next(entries)) for header in fatbin.images)
        filled.append(replace(fatbin, images=images))
    return filled


def _image(header: Image, entry: _DumpEntry) -> Image:
    if header.undecoded:
        return header
    # It prints no target for a loose cubin.
    return replace(header, target=entry.target or header.target, kernels=entry.kernels, ptx_isa=entry.ptx_isa)


def _dump(cuobjdump: Path, file: Path, budget: Budget) -> list[_DumpEntry]:
    """Run cuobjdump, and list every entry in the order stored. A cubin gives one, without a target."""
    # One file only: given two, it prints its usage and exits 0. Without -all it hides relocatable code.
    command: process.Command = [cuobjdump, "-all", "--dump-elf-symbols", "--dump-ptx", file]
    with tempfile.TemporaryFile() as output, tempfile.TemporaryFile() as errors:
        with process.start(command, env={}, stdout=output, stderr=errors) as child:
            child.wait()
        errors.seek(0)
        stderr = errors.read().decode(errors="replace")
        if child.returncode != 0 and _NO_DEVICE_CODE not in stderr:
            last = stderr.strip().rpartition("\n")[2].replace(str(file), "the file")
            raise DamageError(f"cuobjdump could not read it (exit {child.returncode}): {last}")
        if output.seek(0, 2) == 0:
            return []
        with mmap.mmap(output.fileno(), 0, access=mmap.ACCESS_READ) as text:
            return list(_entries(text, budget))


def _entries(text: mmap.mmap, budget: Budget) -> Iterator[_DumpEntry]:
    """Split cuobjdump's output at its headings."""
    headings = [(heading.start(), heading[1]) for heading in _HEADING.finditer(text)]
    if not headings and text.find(b"symbols:") >= 0:
        yield _DumpEntry(None, _kernels(text[:]))
    for (start, kind), (end, _) in pairwise([*headings, (len(text), b"")]):
        if kind != b"concatenated entry":  # Its members follow, each under a heading of its own.
            yield _entry(kind, text[start:end], budget)


def _entry(kind: bytes, text: bytes, budget: Budget) -> _DumpEntry:
    # Unlike --list-elf and the names of extracted files, this line keeps the suffixes a and f.
    arch = _ARCH.search(text)
    target = Target(int(arch[1]), arch[2].decode(), ptx=kind == b"ptx") if arch else None
    if kind != b"ptx":
        return _DumpEntry(target, _kernels(text))
    start = _PTX_START.search(text)
    image = ptx.read(text[start.start() :] if start else b"", budget)
    return _DumpEntry(target, image.kernels, image.ptx_isa)


def _kernels(text: bytes) -> frozenset[str]:
    names = set()
    for undefined, name in _KERNEL.findall(text):
        if not undefined:
            names.add(sys.intern(name.decode(errors="backslashreplace")))
    return frozenset(names)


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
