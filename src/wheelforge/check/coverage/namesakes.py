"""One kernel name that is built in a separate file for each architecture. The host picks the copy."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace

from wheelforge.check.coverage.components import Component
from wheelforge.check.coverage.loading import Unit, union, with_kernels
from wheelforge.cuda import Gpu, Target
from wheelforge.cuda.selection import best_target

_LOOSE_FORMATS = ("cubin", "fatbin", "ptx")


def units_needed(
    components: Sequence[Component], gpu: Gpu, stand_ins: Mapping[Gpu, Target]
) -> dict[Component, tuple[Unit, ...]]:
    """Each component's units, without the kernels of which another architecture's copy serves this GPU.

    Copies that share an architecture are not alternatives: they are two kernels, and one may lag behind.
    """
    pools: dict[Component | None, list[Component]] = defaultdict(list)
    for component in components:
        # A program loads loose device code by hand, so those files are alternatives to one another.
        pools[None if component.binary.format in _LOOSE_FORMATS else component].append(component)

    needed = {}
    for pool in pools.values():
        copies = _NativeCopies(pool, gpu, stand_ins)
        for component in pool:
            needed[component] = with_kernels(map(copies.without_replaced, component.units))
    return needed


class _NativeCopies:
    """The kernels that have machine code for one GPU, by the architectures of their fatbin."""

    def __init__(self, components: Sequence[Component], gpu: Gpu, stand_ins: Mapping[Gpu, Target]) -> None:
        self._native_units: set[int] = set()  # By identity, since a unit cannot be hashed.
        self._kernels: dict[frozenset[int], list[frozenset[str]]] = defaultdict(list)
        self._replacements: dict[frozenset[int], frozenset[str]] = {}
        for component in components:
            for unit in component.units:
                target = best_target(unit.images, gpu, stand_ins)
                if target and not target.ptx:
                    self._native_units.add(id(unit))
                    self._kernels[_architectures(unit)].append(unit.images[target].kernels)

    def without_replaced(self, unit: Unit) -> Unit:
        if id(unit) in self._native_units:
            return unit
        replacements = self._built_apart_from(_architectures(unit))
        if unit.kernels.isdisjoint(replacements):
            return unit
        return replace(unit, kernels=unit.kernels - replacements)

    def _built_apart_from(self, architectures: frozenset[int]) -> frozenset[str]:
        if architectures not in self._replacements:
            found = []
            for others, kernels in self._kernels.items():
                if others.isdisjoint(architectures):
                    found += kernels
            self._replacements[architectures] = union(found)
        return self._replacements[architectures]


def _architectures(unit: Unit) -> frozenset[int]:
    return frozenset(target.sm for target in unit.images)
