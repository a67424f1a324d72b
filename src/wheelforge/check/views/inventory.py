"""The document of `inspect`: each binary's device code, and what each target and template costs."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import PurePath

from wheelforge.binary.inventory import Binary, Inventory
from wheelforge.check.costs import (
    FUTURE_GPU,
    DropEffect,
    binaries_to_list,
    by_template,
    drop_effects,
    own_binaries,
    raw_by_target,
    raw_size,
    tally,
    undecided_targets,
    unread_reasons,
)
from wheelforge.check.vendor import vendored_libraries
from wheelforge.check.views import kernel_map
from wheelforge.cuda import Gpu
from wheelforge.report.document import Block, Document, Panel, Table
from wheelforge.support.text import count, format_size, listed

_MOST_BINARIES = 10
_MOST_TEMPLATES = 10
_MOST_REASONS = 5
_MOST_TARGETS = 4


def inspect_document(
    inventories: Sequence[Inventory], *, everything: bool = False, interactive: bool = False
) -> Document:
    """Describe each file. `everything` folds no list, and `interactive` adds the map of kernels."""
    files = []
    for inventory in inventories:
        blocks: list[Block] = [*_panels(inventory, everything)] or [Panel(notes=("no device code",))]
        if interactive:
            blocks.append(kernel_map.by_target(inventory))
        files.append(Document(blocks, PurePath(inventory.path).name, [format_size(inventory.size)]))
    return Document(files)


def _panels(inventory: Inventory, everything: bool) -> list[Panel]:
    binaries = binaries_to_list(inventory)
    found = _binary_panels(binaries, inventory, everything)
    own = own_binaries(inventory)
    if any(binary.images for binary in own):
        scope = ", without NVIDIA's libraries" if len(own) < len(binaries) else ""
        found.append(_dropping_panel(own, scope))
        found.append(_template_panel(own, scope, None if everything else _MOST_TEMPLATES))
    return found


def _binary_panels(binaries: Sequence[Binary], inventory: Inventory, everything: bool) -> list[Panel]:
    """Show the total by target, and either a row or a table for each binary."""
    vendored = vendored_libraries(inventory)
    titles = {}
    for binary in binaries:
        titles[binary.path] = f"{binary.path}   (NVIDIA's)" if binary.path in vendored else binary.path
    if len(binaries) == 1 or everything:
        found = []
        for binary in binaries:
            notes = [f"not read: {reason}" for reason in unread_reasons(binary)]
            shown = notes if everything else _first(notes, _MOST_REASONS)
            found.append(Panel(titles[binary.path], _target_table([binary]), tuple(shown)))
    else:
        found = [_binary_overview(binaries, titles)] if binaries else []
    if len(binaries) > 1:
        found.append(Panel(f"all {len(binaries):,} binaries", _target_table(binaries)))
    return found


def _binary_overview(binaries: Sequence[Binary], titles: Mapping[str, str]) -> Panel:
    rows = []
    largest = sorted(binaries, key=_stored_size, reverse=True)
    for binary in largest[:_MOST_BINARIES]:
        raw = sum(map(raw_size, binary.images))
        targets = listed(tally([binary]), _MOST_TARGETS)
        rows.append((titles[binary.path], format_size(_stored_size(binary)), format_size(raw), targets))
    header = ("binary", "compressed", "raw", "targets")
    table = Table(header, tuple(rows), numeric=frozenset({1, 2}), names=frozenset({0}))

    unread = []
    # Damage first: other reasons, such as LTO-IR, are common and harmless.
    for binary in sorted(binaries, key=lambda binary: not binary.problems):
        unread += [f"not read: {binary.path}: {reason}" for reason in unread_reasons(binary)]
    more = f"and {len(binaries) - len(rows):,} more; " if len(binaries) > len(rows) else ""
    notes = (f"{more}--unfold shows each binary by target", *_first(unread, _MOST_REASONS))
    return Panel("by binary", table, notes)


def _stored_size(binary: Binary) -> int:
    return sum(image.size for image in binary.images)


def _first(lines: Sequence[str], most: int) -> list[str]:
    if len(lines) <= most:
        return list(lines)
    return [*lines[:most], f"and {len(lines) - most:,} more; --unfold shows them"]


def _target_table(binaries: Sequence[Binary]) -> Table:
    costs = tally(binaries)
    raw = raw_by_target(binaries)
    total = sum(cost.bytes for cost in costs.values())
    rows = []
    for target, cost in costs.items():
        rows.append(_size_row(target, cost.kernels, cost.bytes, raw[target], total))
    return Table(("target", "kernels", "compressed", "raw", "share"), tuple(rows), frozenset({1, 2, 3, 4}))


def _template_panel(binaries: Sequence[Binary], scope: str, most: int | None) -> Panel:
    templates = by_template(binaries)
    total = sum(template.bytes for template in templates)
    rows = [_size_row(*template, total) for template in templates[:most]]
    header = ("template", "kernels", "compressed", "raw", "share")
    table = Table(header, tuple(rows), numeric=frozenset({1, 2, 3, 4}), names=frozenset({0}))
    notes = []
    if rest := templates[len(rows) :]:
        size = format_size(sum(template.bytes for template in rest))
        notes.append(f"and {len(rest):,} more, with {size}; --unfold shows them")
    notes.append("Estimates: each image's bytes are shared out by its kernels' code size, or else evenly.")
    return Panel(f"by kernel template{scope}", table, tuple(notes))


def _size_row(name: str, kernels: int, stored: int, raw: int, total: int) -> tuple[str, ...]:
    return (name, f"{kernels:,}", format_size(stored), format_size(raw), f"{stored / (total or 1):.0%}")


def _dropping_panel(binaries: Sequence[Binary], scope: str) -> Panel:
    changes = drop_effects(binaries)
    undecided = undecided_targets(binaries)
    rows = []
    for target, cost in tally(binaries).items():
        effects = _effects(changes.get(target, {}))
        if target in undecided:
            effects.append("not known for code that could not be read")
        rows.append(
            (target, format_size(cost.bytes), "; ".join(effects) or "nothing: no GPU runs a kernel of it")
        )
    table = Table(("drop", "saves", "costs"), tuple(rows), numeric=frozenset({1}))
    note = "Each row drops that target alone. Bytes are as installed: a wheel, being zipped, saves fewer."
    return Panel(f"dropping a target{scope}", table, (note,))


def _effects(changes: Mapping[Gpu, DropEffect]) -> list[str]:
    gpus_by_effect = defaultdict(list)
    for gpu, change in changes.items():
        name = "future GPUs" if gpu == FUTURE_GPU else str(gpu)
        gpus_by_effect[_effect(change)].append(name)
    return [f"{listed(gpus)}: {effect}" for effect, gpus in gpus_by_effect.items()]


def _effect(change: DropEffect) -> str:
    if change.effect == "lost":
        return "lost"
    if change.effect == "partial":
        return f"{count(change.lost_kernels, 'kernel')} lost"
    if change.effect == "jit":
        return "left to PTX"
    return f"left to {listed(sorted(change.fallbacks))}"
