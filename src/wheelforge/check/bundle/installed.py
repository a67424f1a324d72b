"""Which builds of an installed bundle the loader can take, given the rest of the environment."""

from collections.abc import Collection
from dataclasses import replace

from wheelforge.check.contents import FileContents
from wheelforge.check.result import Finding
from wheelforge.support.text import listed


def loadable(
    contents: FileContents, unlinkable: Collection[str], torch: str | None
) -> tuple[FileContents, list[Finding]]:
    """Without the builds for another torch than the installed one, and those with a file that cannot load."""
    bundle = contents.bundle
    if bundle is None:
        return contents, []
    builds = list(bundle.builds)
    if torch:
        builds = [each for each in builds if each.selector.fits_torch(torch)]
    if not builds:
        message = f"the bundle has no build for torch {torch}, so its import fails"
        message += f"\nIt holds {listed(bundle.names, 8)}."
        return contents, [Finding("library-missing", message, facts=(f"torch {torch}",))]
    kept = [build for build in builds if set(build.files.values()).isdisjoint(unlinkable)]
    if not kept:
        files = [copy for copy in builds[0].files.values() if copy in unlinkable]
        message = "no build of the bundle can load whole: this file lacks a library or a symbol"
        return contents, [Finding("library-missing", message, binary=files[0], facts=("no-build",))]

    smaller = replace(bundle, builds=tuple(kept))
    of_others = bundle.copies - smaller.copies
    binaries = tuple(binary for binary in contents.inventory.binaries if binary.path not in of_others)
    return replace(contents, build_map=smaller, inventory=replace(contents.inventory, binaries=binaries)), []
