"""The libraries that a wheel loads must fit its platform tag: system, CPU and C library."""

from collections.abc import Iterator

from wheelforge.binary.inventory import Binary
from wheelforge.check.context import CheckContext
from wheelforge.check.host_code import TAGGED_MODULE, HostLibrary
from wheelforge.check.result import Finding
from wheelforge.support.text import listed
from wheelforge.wheel.name import WheelName

_WINDOWS_TAGS = {"x86_64": "win_amd64", "aarch64": "win_arm64", "i686": "win32"}
_SYSTEMS = {"elf": "Linux", "pe": "Windows", "macho": "macOS"}


def findings(context: CheckContext) -> Iterator[Finding]:
    if context.wheel is None:
        return
    name = context.wheel.name
    # Wheels do carry files for other platforms as data, so only what this wheel would load counts.
    loaded = context.paths_with_kernels | {each.binary.path for each in _misfits_that_load(context, name)}
    for binary in context.inventory.binaries:
        is_loaded = binary.path in loaded or TAGGED_MODULE.fullmatch(binary.path)
        if is_loaded and not _fits(binary, name):
            message = (
                f"this library is for {_platform_of(binary)}, "
                f"but the wheel is tagged {listed(name.platforms)}\n"
                "Tag the wheel for the platform that built it."
            )
            built_for = filter(None, (_SYSTEMS[binary.format], binary.machine, _libc_of(binary)))
            facts = (*built_for, *(f"tag {platform}" for platform in name.platforms))
            yield Finding("platform-tag", message, binary=binary.path, facts=facts)


def _misfits_that_load(context: CheckContext, name: WheelName) -> list[HostLibrary]:
    """List the libraries for another platform that are not mere data."""
    fitting_stems = {library.stem for library in context.libraries if _fits(library.binary, name)}
    if not fitting_stems and name.platforms != ("any",):
        return context.libraries
    misfits = []
    for library in context.libraries:
        # Where one name is there for several platforms, the one that fits is loaded.
        if library.stem in fitting_stems:
            continue
        if library in context.in_use or _is_mac_module(library):
            misfits.append(library)
    return misfits


def _is_mac_module(library: HostLibrary) -> bool:
    """Whether it is a macOS extension module, by its name alone: Mach-O symbols are not read."""
    return (
        library.binary.format == "macho" and bool(library.module) and not library.file_name.startswith("lib")
    )


def _fits(binary: Binary, name: WheelName) -> bool:
    return all(_fits_platform(binary, platform) for platform in name.platforms)


def _fits_platform(binary: Binary, platform: str) -> bool:
    if binary.format == "macho":
        return platform.startswith(("macosx_", "ios_"))
    if binary.format not in _SYSTEMS or binary.machine is None:
        return True
    if binary.format == "pe":
        return platform == _WINDOWS_TAGS[binary.machine]
    if platform.startswith(("macosx_", "ios_", "win")) or platform == "any":
        return False
    if "linux" not in platform:
        return True  # Other systems use ELF too, and have their own names for CPUs.
    libc = _libc_of(binary)
    if libc == "glibc" and platform.startswith("musllinux"):
        return False
    if libc == "musl" and platform.startswith("manylinux"):
        return False
    return platform.endswith(binary.machine)


def _libc_of(binary: Binary) -> str | None:
    if "libc.so.6" in binary.needed:
        return "glibc"
    for name in binary.needed:
        if name == "libc.so" or name.startswith(("libc.musl-", "ld-musl-")):
            return "musl"
    return None


def _platform_of(binary: Binary) -> str:
    words = [_SYSTEMS[binary.format]]
    if binary.machine:
        words.append(f"on {binary.machine}")
    if libc := _libc_of(binary):
        words.append(f"with {libc}")
    return " ".join(words)
