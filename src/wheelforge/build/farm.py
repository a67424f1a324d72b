"""Opening a session for each matrix of a farm. Each has its own scratch folder, logs, source and lock."""

import contextlib
import math
import time
from collections.abc import Callable, Iterator
from dataclasses import replace

from wheelforge.build.commons import Commons
from wheelforge.build.runs import new_run, new_share
from wheelforge.build.scheduler import from_os_error
from wheelforge.build.session import Observer, Options, Session
from wheelforge.plan.cell import Cell, Plan
from wheelforge.plan.farm import Farm
from wheelforge.platform import build_platform
from wheelforge.support.errors import WheelforgeError

OnFailure = Callable[[Plan, WheelforgeError], None]


@contextlib.contextmanager
def on_its_own(plan: Plan, on_failure: OnFailure) -> Iterator[None]:
    """In a farm, one matrix's failure is reported, and does not end the others."""
    try:
        yield
    except (WheelforgeError, OSError) as error:
        if not plan.farm:
            raise
        on_failure(plan, from_os_error(error) if isinstance(error, OSError) else error)


@contextlib.contextmanager
def open_sessions(
    farm: Farm, options: Options, observer_for: Callable[[Plan], Observer], on_failure: OnFailure
) -> Iterator[list[tuple[Session, list[Cell]]]]:
    """A session with its cells, for each matrix whose source could be had."""
    chosen = farm.cells_by_plan() if farm.folder else [(farm.plans[0], [each.cell for each in farm.cells])]
    started = time.monotonic()
    sessions: list[tuple[Session, list[Cell]]] = []
    if not chosen:
        yield sessions
        return
    build_platform()  # Refuses a machine for which there are no toolchains.
    commons = Commons(chosen[0][0])
    with new_run() as run:
        for number, (plan, cells) in enumerate(chosen, 1):
            with on_its_own(plan, on_failure):
                folder = new_share(run, number) if plan.farm else run
                building = () if options.part else cells
                own_options = _with_time_left(options, started)
                sessions.append(
                    (Session(plan, own_options, observer_for(plan), folder, building, commons), cells)
                )
        yield sessions


def _with_time_left(options: Options, started: float) -> Options:
    """The time limit is the whole run's, however long the earlier matrices took to fetch."""
    if options.time_limit is None:
        return options
    return replace(options, time_limit=options.time_limit - math.floor(time.monotonic() - started))
