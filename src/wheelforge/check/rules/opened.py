"""A library of NVIDIA's that is opened by name must come from somewhere. No linker or repair tool sees it."""

import re
from collections.abc import Iterator

from wheelforge.check.context import CheckContext
from wheelforge.check.result import Finding
from wheelforge.check.vendor import (
    NVIDIA_PROJECT,
    PROJECTS,
    is_nvidia_name,
    library_stem,
    project_of,
    publishes,
)
from wheelforge.support.text import listed
from wheelforge.wheel.name import escape

# The number in these libraries' names is CUDA's major version.
_NUMBERED_AS_CUDA = ("cuda_runtime", "cuda_nvrtc", "cublas", "nvjitlink")
_WITH_TORCH = (
    *("cuda_runtime", "cuda_nvrtc", "cuda_cupti", "cublas", "cudnn", "cufft", "cufile", "curand"),
    *("cusolver", "cusparse", "cusparselt", "nccl", "nvjitlink", "nvshmem"),
)
_REQUIREMENT = re.compile(r"\s*(?P<name>[\w.-]*)\s*(?:\[(?P<extras>[^\]]*)\])?")


def findings(context: CheckContext) -> Iterator[Finding]:
    if context.wheel is None:
        return
    requirements = context.contents.requires
    carried = set(map(library_stem, context.link_names))
    for library in context.libraries:
        # NVIDIA's libraries look for one another, and do without.
        if is_nvidia_name(library.file_name):
            continue
        opened = sorted(filter(is_nvidia_name, library.binary.linking.opens))
        # A program tries several versions of a name, and one is enough.
        supplied = set(carried)
        for name in opened:
            if any(_supplies(requirement, name) for requirement in requirements):
                supplied.add(library_stem(name))
        if missing := [name for name in opened if library_stem(name) not in supplied]:
            message = (
                f"it seems to open {listed(missing, 5)} at run time, "
                "which neither the wheel nor a requirement supplies\n"
                "That works only where the library is installed already. "
                "Require NVIDIA's wheel of it, if only in an extra."
            )
            yield Finding("library-missing", message, "warning", library.binary.path)


def _supplies(requirement: str, file_name: str) -> bool:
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
