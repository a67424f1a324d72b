"""Which build to drop from a bundle that is too large."""

from collections import Counter
from pathlib import Path

from wheelforge.cuda import Gpu
from wheelforge.cuda.gpu import KNOWN_GPUS
from wheelforge.support.text import format_size, listed
from wheelforge.wheel.build_map import Build, BuildMap, build_map_of
from wheelforge.wheel.contents import open_wheel


def what_to_drop(wheel: Path, excess: int) -> str | None:
    """Advice that saves `excess` bytes, and what each build costs. None unless there are several builds."""
    with open_wheel(wheel) as archive:
        bundle = build_map_of(archive, wheel)
        sizes = {info.filename: info.compress_size for info in archive.infolist()}
    if bundle is None or not bundle.is_bundle or len(bundle.builds) < 2:
        return None

    def saving(dropped: list[Build]) -> int:
        users: Counter[str] = Counter()
        for build in bundle.builds:
            if build not in dropped:
                users.update(build.files.values())
        return sum(sizes[copy] for copy in bundle.copies if not users[copy])

    # Those that nobody would miss go first, and otherwise the oldest.
    order = sorted(bundle.builds, key=lambda build: len(_losses(build, bundle)))
    choices = [[build] for build in order] + [order[:number] for number in range(2, len(order))]
    enough = next((dropped for dropped in choices if saving(dropped) >= excess), None)
    if enough:
        lines = [f"Drop {listed(build.name for build in enough)} from the matrix, and it fits"]
    else:
        lines = ["One build alone is too large as well: build fewer targets, or compress"]
    for build in order:
        losses = "; ".join(_losses(build, bundle)) or "no GPU or driver"
        lines.append(f"without {build.name}: {format_size(saving([build]))} less, and it loses {losses}")
    return "\n".join(lines)


def _losses(build: Build, bundle: BuildMap) -> list[str]:
    """What only this build serves."""
    others = [other for other in bundle.builds if other is not build]
    if build.torch:
        is_only = not any(other.can_replace(build) for other in others)
        return [f"torch {build.torch} for CUDA {build.cuda.major}"] if is_only else []
    losses = []
    oldest = min(other.cuda for other in others)
    if build.cuda.major < oldest.major:
        losses.append(f"drivers before {oldest.sass_driver}")
    gpus = []
    for gpu in KNOWN_GPUS:
        if _is_native(build, gpu) and not any(_is_native(other, gpu) for other in others):
            gpus.append(gpu)
    if gpus:
        losses.append(f"machine code for {listed(gpus, 8)}")
    return losses


def _is_native(build: Build, gpu: Gpu) -> bool:
    return build.code_for(gpu, build.cuda) == "native"
