"""Relocatable device code must have had a device link.

A plain host link does not notice that it is missing.
"""

from collections.abc import Iterator

from wheelforge.check.context import CheckContext
from wheelforge.check.host_code import unlinked_objects
from wheelforge.check.result import Finding
from wheelforge.support.text import count


def findings(context: CheckContext) -> Iterator[Finding]:
    for binary in context.inventory.binaries:
        if symbols := unlinked_objects(binary, context.inventory):
            message = (
                f"it cannot be loaded: the device link is missing for {count(len(symbols), 'object')} "
                "compiled with -rdc\n"
                f"undefined symbol: {symbols[0]}\n"
                "Add the output of `nvcc -dlink` to the link: dlink=True in torch's CUDAExtension, "
                "CUDA_RESOLVE_DEVICE_SYMBOLS in CMake."
            )
            yield Finding("device-link", message, binary=binary.path, facts=(f"objects {len(symbols):,}",))
