"""The symbol versions that a manylinux tag allows. A test holds the table against auditwheel's policies."""

import re

Version = tuple[int, ...]

SYSTEM_LIBRARY = re.compile(
    r"lib(?:c|m|mvec|dl|rt|pthread|util|resolv|nsl|anl|stdc\+\+|gcc_s)\.so\.[0-9]+|ld-linux[\w-]*\.so\.[0-9]+"
)
_NUMBERED = re.compile(r"(GLIBC|GLIBCXX|CXXABI|GCC)_([0-9]{1,4}(?:\.[0-9]{1,4})*)")
# These have no number in their names, but came with one release.
_NAMED = {"GLIBC_ABI_DT_RELR": "GLIBC_2.36", "CXXABI_TM_1": "CXXABI_1.3.6", "CXXABI_FLOAT128": "CXXABI_1.3.9"}
# By the newest glibc that the row is for. Where x86_64 and aarch64 differ, the higher.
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


def parse_version(name: str) -> tuple[str, Version] | None:
    """Split `GLIBC_2.34` into GLIBC and (2, 34). None for a version that no tag speaks of."""
    found = _NUMBERED.fullmatch(_NAMED.get(name, name))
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
