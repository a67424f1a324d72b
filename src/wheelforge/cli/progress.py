"""Progress on standard error: a live line for each cell in a terminal, plain lines elsewhere."""

import contextlib
import functools
import sys
import threading
from collections.abc import Iterator

from rich.console import Console
from rich.progress import BarColumn, Progress, SpinnerColumn, TaskID, TextColumn, TimeElapsedColumn

from wheelforge.build.session import Observer
from wheelforge.compiler.profile import ESTIMATE
from wheelforge.plan.cell import Cell, Plan
from wheelforge.plan.farm import qualified
from wheelforge.support.text import printable


class Display:
    """Shows the cells' progress and the notes of a build. Any thread may call it."""

    def __init__(self, live: Progress | None) -> None:
        self._live = live
        self._tasks: dict[str, TaskID] = {}
        self._phases: dict[str, str] = {}
        self._printing = threading.RLock()
        self._engine_notes: set[str] = set()

    def observer_for(self, plan: Plan) -> Observer:
        """Make the observer of one matrix. In a farm, each of its lines names the matrix."""

        def on_progress(cell: Cell, phase: str, done: int, total: int) -> None:
            self._on_progress(qualified(plan, cell.id), phase, done, total)

        return Observer(
            on_progress, functools.partial(self._note_of_matrix, plan) if plan.farm else self.note
        )

    def _note_of_matrix(self, plan: Plan, text: str) -> None:
        if not text.startswith("engine: "):
            self.note(f"{plan.name}: {text}")
        elif text not in self._engine_notes:  # Every matrix finds the same engine.
            self._engine_notes.add(text)
            self.note(text)

    def note(self, text: str) -> None:
        """Print a message above the live lines, escaped."""
        self.write(printable(text))

    def write(self, text: str) -> None:
        """Print text that is escaped already, such as a workflow command."""
        with self._printing:
            if self._live:
                self._live.console.print(text, markup=False, highlight=False, emoji=False, soft_wrap=True)
            else:
                print(text, file=sys.stderr, flush=True)

    def done(self, cell_id: str, status: str) -> None:
        """Replace a cell's live line with its final status."""
        with self._printing:
            self._remove_task(cell_id)
            self.note(f"{cell_id}: {status}")

    def _on_progress(self, cell_id: str, phase: str, done: int, total: int) -> None:
        with self._printing:
            before = self._phases.get(cell_id, "")
            self._phases[cell_id] = phase
            if not self._live:
                if phase != before:
                    self.note(f"{cell_id}: {phase}")
                return
            is_new_phase = phase.partition(ESTIMATE)[0] != before.partition(ESTIMATE)[0]
            # A new task for each phase, since a bar that has had a total cannot pulse again.
            if is_new_phase:
                self._remove_task(cell_id)
            if cell_id not in self._tasks:
                task = self._live.add_task(cell_id, total=total or None, phase=printable(phase))
                self._tasks[cell_id] = task
            self._live.update(
                self._tasks[cell_id], completed=done, total=total or None, phase=printable(phase)
            )

    def _remove_task(self, cell_id: str) -> None:
        if self._live and cell_id in self._tasks:
            self._live.remove_task(self._tasks.pop(cell_id))


class _SortedProgress(Progress):
    def get_renderables(self):  # type: ignore[no-untyped-def]
        yield self.make_tasks_table(sorted(self.tasks, key=lambda task: task.description))


@contextlib.contextmanager
def display() -> Iterator[Display]:
    """Open a display, which has live lines only if standard error is a terminal."""
    if not sys.stderr.isatty():
        yield Display(None)
        return
    columns = (
        SpinnerColumn(),
        TextColumn("{task.description}", markup=False),
        BarColumn(20),
        TimeElapsedColumn(),
        TextColumn("{task.fields[phase]}", markup=False),
    )
    # soft_wrap leaves long lines of the debug log whole, so that a command can be copied.
    console = Console(stderr=True, soft_wrap=True)
    with _SortedProgress(*columns, console=console, transient=True, redirect_stdout=False) as live:
        yield Display(live)
