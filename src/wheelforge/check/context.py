"""Everything that a rule may look at."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property

from wheelforge.binary.inventory import Binary, Inventory
from wheelforge.check import host_code
from wheelforge.check.coverage.components import Component
from wheelforge.check.coverage.outcome import GpuOutcome
from wheelforge.check.module_use import Use
from wheelforge.check.names import matching, matching_any
from wheelforge.check.result import GpuResult, SpecializedCode
from wheelforge.cuda import Gpu
from wheelforge.plan.cell import Allowance
from wheelforge.plan.question import Question
from wheelforge.wheel.build_map import BuildMap
from wheelforge.wheel.contents import RecordRow, WheelContents


@dataclass(frozen=True)
class CheckContext:
    """A file's contents, the question, and what becomes of each component on each GPU."""

    inventory: Inventory
    question: Question
    wheel: WheelContents | None
    actual_record: Mapping[str, RecordRow]
    """The RECORD rows that the wheel's members really have."""
    split: BuildMap | None
    components: tuple[Component, ...]
    outcomes: Mapping[Gpu, tuple[GpuOutcome, ...]]
    """The outcomes on each GPU that was asked about; where only targets were, on the GPUs that they name."""
    gpus: Mapping[Gpu, GpuResult]
    """The verdicts. Empty where only targets were asked about."""
    module_uses: Mapping[str, Use] = field(default_factory=dict)
    specialized: tuple[SpecializedCode, ...] = ()
    run_time_compilers: tuple[str, ...] = ()

    @cached_property
    def libraries(self) -> list[host_code.HostLibrary]:
        return host_code.libraries_of(self.inventory, self.split)

    @cached_property
    def link_names(self) -> set[str]:
        """The names of the libraries that the file itself supplies."""
        return host_code.link_names(self.libraries)

    @cached_property
    def paths_with_kernels(self) -> set[str]:
        return {component.binary.path for component in self.components}

    @cached_property
    def in_use(self) -> set[host_code.HostLibrary]:
        """The libraries that are sure to be loaded."""
        return host_code.in_use(self.libraries, self.paths_with_kernels)

    @cached_property
    def own_components(self) -> list[Component]:
        """The project's own components, without NVIDIA's vendored libraries."""
        return [component for component in self.components if not component.vendored]

    @cached_property
    def own_file_names(self) -> list[str]:
        """The project's files with kernels, as it built them."""
        return sorted({component.name for component in self.own_components})

    def original_path(self, binary: Binary) -> str:
        """Return a binary's path as the project built it. A split wheel holds each copy under another."""
        return self.split.original_path(binary.path) if self.split else binary.path

    def all_outcomes(self) -> Iterator[GpuOutcome]:
        for outcomes in self.outcomes.values():
            yield from outcomes

    def judged_outcomes(self) -> Iterator[GpuOutcome]:
        """Yield the outcomes on the GPUs that get a verdict; if so asked, those of the common code."""
        for gpu in self.gpus:
            for outcome in self.outcomes[gpu]:
                yield outcome.common if self.question.allow_specialized else outcome

    def not_allowed(self, kernels: frozenset[str], gpu: Gpu) -> frozenset[str]:
        """Return those of the kernels that the policy does not allow to be missing on this GPU."""
        for allowance in self.question.policy.allow:
            kernels -= allowed_by(allowance, kernels, gpu)
        return kernels

    def required(self, kernels: frozenset[str]) -> frozenset[str]:
        """Return those of the kernels that the policy requires."""
        return matching_any(kernels, self.question.policy.require)


def allowed_by(allowance: Allowance, kernels: frozenset[str], gpu: Gpu) -> frozenset[str]:
    """Return those of the kernels that one allowance lets be missing on this GPU."""
    from packaging.specifiers import SpecifierSet  # Needed only with a matrix.

    if str(gpu) not in SpecifierSet(allowance.gpus):
        return frozenset()
    return matching(kernels, allowance.kernels)
