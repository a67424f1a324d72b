"""The native reader: one pass over a file, with no tool of NVIDIA's."""

import functools
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from wheelforge.binary.byte_range import ByteRange
from wheelforge.binary.formats import cubin, fatbin, ptx
from wheelforge.binary.inventory import Binary, BinaryFormat, Image, Inventory
from wheelforge.binary.limits import Budget
from wheelforge.binary.readers import host, walk


def read_inventory(path: Path, *, with_code_sizes: bool = False) -> Inventory:
    """List the device code in a wheel or binary. Only `inspect` needs the size of each kernel's code.

    Raises InputError if the file is missing, foreign or past a limit. Damage inside is part of the result.
    """
    decode = _decode_and_measure if with_code_sizes else fatbin.decode_image
    return walk.read_input(path, functools.partial(_read_binary, decode))


def read_installed(name: str, path: Path) -> list[Binary]:
    """List the binaries in one file of an installed distribution, which may be any file."""
    return walk.read_installed(name, path, functools.partial(_read_binary, fatbin.decode_image))


def _read_binary(
    decode: fatbin.Decode, name: str, format: BinaryFormat, source: ByteRange, budget: Budget
) -> Binary:
    return host.locate(name, format, source, decode, budget).binary


def _decode_and_measure(image: Image, unpack: Callable[[], fatbin.Payload], budget: Budget) -> Image:
    unpack_once = functools.cache(unpack)
    image = fatbin.decode_image(image, unpack_once, budget)
    if len(image.kernels) < 2:  # There is nothing to share out.
        return image
    measure = cubin.code_sizes if image.kind == "sass" else ptx.code_sizes
    return replace(image, code_sizes=measure(unpack_once(), budget))
