"""A build's profile: as tables, as JSON, and as a trace that Perfetto opens."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict
from typing import Any

from wheelforge.build.pipeline import Profile
from wheelforge.compiler.journal import Step
from wheelforge.compiler.profile.totals import Total, by_file, by_step, by_target
from wheelforge.report import terminal
from wheelforge.report.tables import Table
from wheelforge.support.text import count, format_size

_MOST_ROWS = 12
_MICROSECONDS = 1_000_000


def render_profile(cell_id: str, profile: Profile | None) -> str:
    if profile is None or not profile.steps:
        return f"{cell_id}: nothing was compiled. Add --no-cache to measure a whole build"
    steps = profile.steps
    seconds = sum(step.cpu_seconds for step in steps)
    heading = f"{cell_id}: {seconds:.1f} s of CPU time in {count(len(steps), 'compiler step')}"
    if cached := sum(step.cached for step in steps):
        heading += f", {cached} of them from the cache. Add --no-cache to measure those too"
    parts = [heading]
    for title, totals in {"file": by_file(steps), "target": by_target(steps), "step": by_step(steps)}.items():
        text = terminal.render_table(_table(title, totals[:_MOST_ROWS], seconds))
        if len(totals) > _MOST_ROWS:
            text += f"\n  and {len(totals) - _MOST_ROWS:,} more; --json lists all"
        parts.append(text)
    if profile.advice:
        parts.append("\n".join(f"advice: {line}" for line in profile.advice))
    return "\n\n".join(parts)


def _table(title: str, totals: Sequence[Total], seconds: float) -> Table:
    rows = []
    for total in totals:
        time = (f"{total.cpu_seconds:.1f} s", f"{total.cpu_seconds / (seconds or 1):.0%}")
        sizes = [format_size(size) if size else "" for size in (total.peak_memory, total.bytes)]
        rows.append((total.name, *time, *sizes))
    header = (title, "CPU time", "share", "peak memory", "output")
    return Table(header, tuple(rows), numeric=frozenset({1, 2, 3, 4}), names=frozenset({0}))


def profile_dict(profile: Profile) -> dict[str, Any]:
    return {
        "files": list(map(_total_dict, by_file(profile.steps))),
        "targets": list(map(_total_dict, by_target(profile.steps))),
        "steps": list(map(_total_dict, by_step(profile.steps))),
        "runs": [asdict(step) | {"file": step.path} for step in profile.steps],
        "advice": profile.advice,
    }


def _total_dict(total: Total) -> dict[str, Any]:
    return asdict(total) | {"cpu_seconds": round(total.cpu_seconds, 3)}


def trace_dict(profiles: Mapping[str, Profile]) -> dict[str, Any]:
    """In Chrome's Trace Event Format. Each cell is a process, with a thread for each step at a time."""
    starts = [step.start for profile in profiles.values() for step in profile.steps]
    origin = min(starts, default=0)
    events = []
    for process, (cell_id, profile) in enumerate(profiles.items(), 1):
        events.append({"ph": "M", "name": "process_name", "pid": process, "args": {"name": cell_id}})
        ends: list[int] = []  # Of each thread's last step. Perfetto drops steps that overlap in one thread.
        for step in sorted(profile.steps, key=lambda step: step.start):
            if step.cached:
                continue
            start = round((step.start - origin) * _MICROSECONDS)
            duration = round(step.seconds * _MICROSECONDS)
            thread = next((number for number, end in enumerate(ends) if end <= start), len(ends))
            ends[thread : thread + 1] = [start + duration]
            place = {"pid": process, "tid": process * 1000 + thread, "ts": start, "dur": duration}
            events.append(_event(step) | place)
    return {"traceEvents": events, "displayTimeUnit": "ms", "otherData": {"schema": 1}}


def _event(step: Step) -> dict[str, Any]:
    return {
        "ph": "X",
        "name": " ".join(filter(None, (step.step, step.path, step.target))),
        "cat": step.step,
        "args": {"cpu_seconds": step.cpu_seconds, "peak_memory": step.peak_memory, "bytes": step.bytes},
    }
