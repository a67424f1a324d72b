"""A framework beside GPU packages must have GPU code itself. Its CPU build imports, and sees no GPU."""

import re
from collections.abc import Iterator

from wheelforge.check.environment.context import Blame, EnvironmentContext
from wheelforge.check.environment.distribution import Distribution
from wheelforge.check.environment.torch_cure import torch_command
from wheelforge.check.result import Finding, Severity
from wheelforge.support.text import listed
from wheelforge.wheel.name import escape

# In a wheel, or in a conda prefix. A copy below another package's folder is that package's own affair.
_TORCH_LIBRARY = re.compile(
    r"(?:torch/lib|lib|Library/bin)/(?:lib)?(?:torch|c10)_(cpu|cuda|hip)\w*\.(?:so|dll)"
)


def findings(context: EnvironmentContext) -> Iterator[Blame]:
    if context.gpu_packages:
        yield from _torch(context)
        yield from _jax(context)


def _torch(context: EnvironmentContext) -> Iterator[Blame]:
    torch = _named(context, "torch") or _named(context, "pytorch")
    if torch is None or torch in context.gpu_packages:
        return
    backends = {"cpu"} if torch.version.endswith("+cpu") else set()
    for inventory in context.inventories.values():
        matches = (_TORCH_LIBRARY.fullmatch(binary.path) for binary in inventory.binaries)
        backends.update(found[1] for found in matches if found)
    if not backends or "cuda" in backends:
        return
    build = "for AMD GPUs" if "hip" in backends else "for the CPU alone"
    headline = f"this torch is built {build}, so torch.cuda.is_available() is False on an NVIDIA GPU"
    yield torch, _finding(context, headline, torch_command(context, torch), "error")


def _jax(context: EnvironmentContext) -> Iterator[Blame]:
    """JAX gets its GPU code from a plug-in. It is often meant for the CPU, unless a GPU package needs it."""
    jaxlib = _named(context, "jaxlib")
    if jaxlib is None or jaxlib in context.gpu_packages:
        return
    for package in context.gpu_packages:
        if any(binary.path.startswith("jax_plugins/") for binary in context.inventories[package].binaries):
            return
    jax = _named(context, "jax") or jaxlib
    dependents = {
        each.dependent for each in context.dependencies if each.supplier in (jax, jaxlib) and not each.extra
    }
    severity: Severity = "warning" if dependents.isdisjoint(context.gpu_packages) else "error"
    extra = f"cuda{max(context.runtime_majors, default=12)}"
    command = context.install_command(f"jax[{extra}]=={jax.version}")
    yield jaxlib, _finding(context, "JAX has no CUDA plug-in here, so it runs on the CPU", command, severity)


def _finding(context: EnvironmentContext, headline: str, command: str, severity: Severity) -> Finding:
    lines = [headline, f"Beside it, these are for NVIDIA's GPUs: {listed(context.gpu_packages, 3)}."]
    return Finding("cpu-framework", "\n".join([*lines, "Install a CUDA build:", command]), severity)


def _named(context: EnvironmentContext, name: str) -> Distribution | None:
    return next((each for each in context.inventories if escape(each.name) == name and each.version), None)
