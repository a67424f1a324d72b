"""The libraries of NVIDIA's that a binary opens by name, and which requirements bring them."""

import re

from wheelforge.binary.inventory import Binary
from wheelforge.check.vendor import NVIDIA_PROJECT, PROJECTS, is_nvidia_name, project_of, publishes
from wheelforge.wheel.name import escape

# The number in these libraries' names is CUDA's major version.
_NUMBERED_AS_CUDA = ("cuda_runtime", "cuda_nvrtc", "cublas", "nvjitlink")
_WITH_TORCH = (
    *("cuda_runtime", "cuda_nvrtc", "cuda_cupti", "cublas", "cudnn", "cufft", "cufile", "curand"),
    *("cusolver", "cusparse", "cusparselt", "nccl", "nvjitlink", "nvshmem"),
)
_REQUIREMENT = re.compile(r"\s*(?P<name>[\w.-]*)\s*(?:\[(?P<extras>[^\]]*)\])?")
_REPAIR_HASH = re.compile(r"(?:[-.][0-9a-f]{6,})+(?=\.so)")


def opened_libraries(binary: Binary) -> dict[str, list[str]]:
    """Return the names that a binary seems to open, by stem. It tries several versions, and one is enough."""
    # NVIDIA's libraries look for one another, and do without.
    if not binary.linking.opens or is_nvidia_name(binary.path.rpartition("/")[2]):
        return {}
    # Where a repair tool renames a library that is linked, the old name stays among the strings.
    linked = set(map(_original_name, binary.needed))
    opened: dict[str, list[str]] = {}
    for name in sorted(filter(is_nvidia_name, binary.linking.opens)):
        if not any(f"{each}.".startswith(f"{name}.") for each in linked):
            opened.setdefault(name.partition(".so")[0], []).append(name)
    return opened


def _original_name(name: str) -> str:
    """Undo a repair tool's renaming: `libcudart-09529672.so.12.6.77` was `libcudart.so.12.6.77`."""
    return _REPAIR_HASH.sub("", name)


def requirement_supplies(requirement: str, file_name: str) -> bool:
    """Whether installing this requirement brings the library."""
    project = project_of(file_name)
    parsed = _REQUIREMENT.match(requirement)
    assert parsed is not None  # Each of its parts may be empty.
    name = escape(parsed["name"])
    if name == "torch":
        return project in _WITH_TORCH
    if name == "cuda_toolkit":
        for extra in re.findall(r"\w+", (parsed["extras"] or "").lower()):
            if extra == "all" or PROJECTS.get(extra, extra) == project:
                return True
        return False
    nvidia = NVIDIA_PROJECT.fullmatch(name)
    if nvidia is None or not publishes(name, file_name):
        return False
    major = file_name.partition(".so.")[2].partition(".")[0]
    if project in _NUMBERED_AS_CUDA and major and nvidia["major"]:
        return major == nvidia["major"]
    return True
