"""A library of NVIDIA's that is opened by name must come from somewhere. No linker or repair tool sees it."""

from collections.abc import Iterator

from wheelforge.check.context import CheckContext
from wheelforge.check.loader.opened import opened_libraries, requirement_supplies
from wheelforge.check.result import Finding
from wheelforge.support.text import listed


def findings(context: CheckContext) -> Iterator[Finding]:
    if context.wheel is None:
        return
    requirements = context.contents.requires
    carried = {name.partition(".")[0] for name in context.link_names}
    for library in context.libraries:
        missing = []
        for stem, names in opened_libraries(library.binary).items():
            is_required = any(requirement_supplies(each, name) for each in requirements for name in names)
            if stem not in carried and not is_required:
                missing += names
        if missing:
            message = (
                f"it seems to open {listed(missing, 5)} at run time, "
                "which neither the wheel nor a requirement supplies\n"
                "That works only where the library is installed already. "
                "Require NVIDIA's wheel of it, if only in an extra."
            )
            yield Finding("library-missing", message, "warning", library.binary.path)
