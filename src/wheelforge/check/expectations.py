"""What is expected of a file: its targets, GPUs, modules and policy."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

from wheelforge.cuda import Gpu, Target, Toolkit
from wheelforge.cuda.gpu import NamedGpu
from wheelforge.plan.cell import Cell, Module, Policy, PromisedGpu

if TYPE_CHECKING:  # Only a check with a matrix needs it.
    from wheelforge.plan.bundle import Bundle


@dataclass(frozen=True)
class Expectations:
    """With neither targets nor GPUs, a file is checked for the GPUs that its own machine code names."""

    targets: tuple[Target, ...] = ()
    gpus: tuple[PromisedGpu, ...] = ()
    allow_jit: bool = False
    modules: tuple[Module, ...] = ()
    policy: Policy = field(default_factory=Policy)
    stand_ins: Mapping[Gpu, Target] = field(default_factory=dict)
    cuda: Toolkit | None = None
    cell: str | None = field(default=None, compare=False)
    """The id of the cell that it was taken from."""
    named_gpus: tuple[NamedGpu, ...] = ()
    """The GPUs that the user named, as with --gpu. A cell's list is shared by cells for other CPUs."""
    driver_is_named: bool = False
    """Whether the user named the driver. A cell's is only a minimum, and newer GPUs may need more."""
    driver_is_exact: bool = False
    """Whether the driver is one machine's, named or local. Newer ones may get another build of a bundle."""
    allow_specialized: bool = False
    """Whether a GPU is judged by the common code alone. Targets are always judged strictly."""
    builds: Mapping[str, "Expectations"] = field(default_factory=dict)
    """For a matrix's bundle: the builds that it must hold, each with what is expected of it."""


def expectations_for_bundle(bundle: "Bundle") -> Expectations:
    return Expectations(
        cell=bundle.id, builds={cell.build_name: expectations_for(cell) for cell in bundle.cells}
    )


def expectations_for(cell: Cell) -> Expectations:
    if cell.cuda is None or not cell.policy.kernels:
        return Expectations(policy=replace(cell.policy, kernels=False), cuda=cell.toolkit, cell=cell.id)
    return Expectations(
        targets=cell.targets,
        gpus=cell.gpus,
        modules=cell.modules,
        policy=cell.policy,
        stand_ins=cell.stand_ins,
        cuda=cell.toolkit,
        cell=cell.id,
    )
