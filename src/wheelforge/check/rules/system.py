"""A Linux library must load on each system that the wheel's tag or the named GPU admits."""

import re
from collections.abc import Iterator, Sequence

from wheelforge.binary.inventory import SMALLEST_PAGE
from wheelforge.check.context import CheckContext
from wheelforge.check.host_code import SYSTEM_LIBRARY, HostLibrary
from wheelforge.check.result import Finding, Severity
from wheelforge.check.vendor import is_nvidia_name
from wheelforge.cuda.products import has_large_pages
from wheelforge.support.text import listed
from wheelforge.wheel.name import glibc_of

Version = tuple[int, ...]

# Many healthy wheels bear an older tag than they earn, and systems older than this are rare.
_COMMON_GLIBC = (2, 28)
_STRICT_STACK_GLIBC = (2, 41)
_LENIENT_ALIGNMENT_GLIBC = (2, 35)
_LARGE_PAGE = 2**16
_NUMBERED_VERSION = re.compile(r"(GLIBC|GLIBCXX|CXXABI|GCC)_([0-9]{1,4}(?:\.[0-9]{1,4})*)")
# These have no number in their names, but came with one release.
_NAMED_VERSIONS = {
    "GLIBC_ABI_DT_RELR": "GLIBC_2.36",
    "CXXABI_TM_1": "CXXABI_1.3.6",
    "CXXABI_FLOAT128": "CXXABI_1.3.9",
}
# By the newest glibc that the row is for. Where x86_64 and aarch64 differ, the higher.
# A test holds this table against auditwheel's policies.
_COMPILER_LIBRARIES: dict[Version, dict[str, Version]] = {
    (2, 5): {"GLIBCXX": (3, 4, 8), "CXXABI": (1, 3, 1), "GCC": (4, 2, 0)},
    (2, 12): {"GLIBCXX": (3, 4, 13), "CXXABI": (1, 3, 3), "GCC": (4, 3, 0)},
    (2, 17): {"GLIBCXX": (3, 4, 19), "CXXABI": (1, 3, 7), "GCC": (4, 8, 0)},
    (2, 24): {"GLIBCXX": (3, 4, 22), "CXXABI": (1, 3, 10), "GCC": (4, 8, 0)},
    (2, 28): {"GLIBCXX": (3, 4, 24), "CXXABI": (1, 3, 11), "GCC": (7, 0, 0)},
    (2, 31): {"GLIBCXX": (3, 4, 28), "CXXABI": (1, 3, 12), "GCC": (7, 0, 0)},
    (2, 34): {"GLIBCXX": (3, 4, 29), "CXXABI": (1, 3, 13), "GCC": (11, 0)},
    (2, 38): {"GLIBCXX": (3, 4, 30), "CXXABI": (1, 3, 13), "GCC": (12, 0, 0)},
    (2, 41): {"GLIBCXX": (3, 4, 33), "CXXABI": (1, 3, 15), "GCC": (14, 0, 0)},
}


def findings(context: CheckContext) -> Iterator[Finding]:
    platforms = context.wheel.name.platforms if context.wheel else ()
    # A file for another platform is data, or the platform tag's fault.
    libraries = [library for library in context.libraries if _is_for(library, platforms)]
    manylinux_tags = []
    for platform in platforms:
        if glibc := glibc_of(platform):
            manylinux_tags.append((glibc, platform))

    oldest_glibc = None
    if manylinux_tags:
        oldest_glibc, tag = min(manylinux_tags)
        yield from _symbol_versions(context, libraries, oldest_glibc, tag)
    for library in libraries:
        if library.binary.linking.executable_stack:
            yield _executable_stack(library, oldest_glibc)
        if library.binary.linking.broken_alignment:
            yield from _misaligned(context, library, oldest_glibc)
    yield from _small_pages(context, libraries)


def _is_for(library: HostLibrary, platforms: Sequence[str]) -> bool:
    if library.binary.format != "elf":
        return False
    ending = f"_{library.binary.machine}"
    return all("linux" in tag and tag.endswith(ending) for tag in platforms)


def _symbol_versions(
    context: CheckContext, libraries: Sequence[HostLibrary], glibc: Version, tag: str
) -> Iterator[Finding]:
    slightly_newer = []
    for library in libraries:
        if _versions_beyond(context, [library], max(glibc, _COMMON_GLIBC)):
            yield _too_new(context, library, glibc, tag)
        elif _versions_beyond(context, [library], glibc):
            slightly_newer.append(library)
    if slightly_newer:
        first, *others = slightly_newer
        versions = _versions_beyond(context, slightly_newer, glibc)
        subject = f"it and {len(others):,} more need" if others else "it needs"
        message = (
            f"{subject} {listed(versions)}, which {tag} does not promise\n"
            "That is within manylinux_2_28. Give the wheel the tag that auditwheel shows."
        )
        yield Finding("symbol-version", message, "warning", first.binary.path)


def _too_new(context: CheckContext, library: HostLibrary, glibc: Version, tag: str) -> Finding:
    versions = _versions_beyond(context, [library], glibc)
    headline = f"it needs {listed(versions)}, which {tag} does not promise"
    if foreign := _optional_dependencies(context, library):
        reason = f"It seems optional: it has no kernels, and needs {listed(foreign, 2)} from elsewhere."
        return Finding("symbol-version", f"{headline}\n{reason}", "warning", library.binary.path)
    message = (
        f"{headline}\npip installs the wheel on systems where this library cannot load.\n"
        "Build against an older glibc and libstdc++, or use the tag that auditwheel shows."
    )
    return Finding("symbol-version", message, binary=library.binary.path, facts=(*versions, f"tag {tag}"))


def _versions_beyond(context: CheckContext, libraries: Sequence[HostLibrary], glibc: Version) -> list[str]:
    """List the newest version of each family that the libraries need and this glibc's systems may lack."""
    needed_versions = set().union(*(library.binary.linking.versions for library in libraries))
    by_family: dict[str, list[tuple[Version, str]]] = {}
    for soname, name in needed_versions:
        parsed = parse_version(name)
        if parsed is None or not SYSTEM_LIBRARY.fullmatch(soname):
            continue
        family, version = parsed
        if not allows(glibc, family, version) and soname not in context.link_names:
            by_family.setdefault(family, []).append((version, name))
    return sorted(max(versions)[1] for versions in by_family.values())


def _optional_dependencies(context: CheckContext, library: HostLibrary) -> list[str]:
    """List the foreign libraries that mark this one as a plug-in, as for another maker's GPUs."""
    if library in context.in_use:
        return []
    foreign = []
    for name in library.binary.needed:
        is_usual = SYSTEM_LIBRARY.fullmatch(name) or is_nvidia_name(name)
        if not is_usual and name not in context.link_names:
            foreign.append(name)
    return foreign


def _executable_stack(library: HostLibrary, glibc: Version | None) -> Finding:
    message = (
        "it asks for an executable stack, so glibc 2.41 and later refuse to load it\n"
        "The usual cause is an assembly file without a .note.GNU-stack section. Link with -Wl,-z,noexecstack."
    )
    severity: Severity = "error" if glibc and glibc >= _STRICT_STACK_GLIBC else "warning"
    return Finding("executable-stack", message, severity, library.binary.path)


def _misaligned(context: CheckContext, library: HostLibrary, glibc: Version | None) -> Iterator[Finding]:
    """Report a segment that is off its page, which no glibc loads, or only off its own larger alignment."""
    is_off_page = library.binary.linking.broken_alignment == SMALLEST_PAGE
    if not is_off_page and glibc and glibc >= _LENIENT_ALIGNMENT_GLIBC:
        return
    message = (
        f"a segment is not aligned, so {'glibc' if is_off_page else 'glibc before 2.35'} refuses to load it\n"
        f"ELF load command address/offset not {'page-aligned' if is_off_page else 'properly aligned'}\n"
        "Make it again from the linker's output: avoid patchelf 0.18.0, and strip before patchelf, not after."
    )
    is_refused = is_off_page or glibc is not None
    severity: Severity = "error" if is_refused and library in context.in_use else "warning"
    yield Finding("segment-alignment", message, severity, library.binary.path)


def _small_pages(context: CheckContext, libraries: Sequence[HostLibrary]) -> Iterator[Finding]:
    """Report each Arm library that cannot load on a Grace server, whose kernel has pages of 64 KiB."""
    servers = [named for named in context.question.named_gpus if has_large_pages(named.name)]
    for library in libraries if servers else ():
        alignment = library.binary.linking.alignment
        if library.binary.machine == "aarch64" and 0 < alignment < _LARGE_PAGE:
            message = (
                f"it is aligned to {alignment // 1024} KiB, and {listed(each.name for each in servers)} "
                "usually runs a kernel with pages of 64 KiB\n"
                'There it fails with "ELF load command alignment not page-aligned".\n'
                "Link with -Wl,-z,max-page-size=65536, and give patchelf --page-size 65536."
            )
            severity: Severity = "error" if library in context.in_use else "warning"
            gpus = tuple(sorted({each.gpu for each in servers}))
            yield Finding("gpu-cpu", message, severity, library.binary.path, gpus=gpus, facts=("page size",))


def parse_version(name: str) -> tuple[str, Version] | None:
    """Split `GLIBC_2.34` into GLIBC and (2, 34). None for a version that no tag speaks of."""
    found = _NUMBERED_VERSION.fullmatch(_NAMED_VERSIONS.get(name, name))
    if found is None:
        return None
    family, number = found.groups()
    return family, tuple(map(int, number.split(".")))


def allows(glibc: Version, family: str, version: Version) -> bool:
    """Whether every system with this glibc has this version of a symbol family, such as GLIBCXX."""
    if family == "GLIBC":
        return version[:2] <= glibc
    for newest_glibc, limits in _COMPILER_LIBRARIES.items():
        if glibc <= newest_glibc:
            return version <= limits[family]
    return True  # Nothing is known of a newer tag's libstdc++.
