"""Running cells side by side. The scheduler decides when a cell's steps run, and knows none of them.

A family is the cells that differ in Python alone. Its leader compiles first. The followers then find its
device code in the compiler cache, or share its abi3 wheel. Downloads run ahead in threads of their own, and
the launcher's job slots keep all compilers within the machine.
"""

from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Generic, Protocol, TypeVar

from wheelforge.support import process, waiting

_DOWNLOADS_AT_A_TIME = 3
_MOST_CELLS_AT_A_TIME = 8


class _Schedulable(Protocol):
    @property
    def needs_turn(self) -> bool:
        """Whether the cell, once prepared, still has something to compile or to test."""


_Cell = TypeVar("_Cell", bound=_Schedulable)

Share = Callable[[Callable[[_Cell], bool]], list[_Cell]]
"""What a leader calls once it has compiled, with a test of whether its wheel serves another cell too.

It returns those of the family's waiting cells that pass, which the leader then finishes. The others start.
"""


def run_cells(
    families: Sequence[Sequence[_Cell]],
    prepare: Callable[[_Cell], _Cell],
    build: Callable[[_Cell, Share[_Cell]], None],
    cores: int,
) -> None:
    """Prepare and build every cell. The first of a family leads; if it fails to compile, the next does."""
    _Scheduler(prepare, build, cores).run(families)


class _Scheduler(Generic[_Cell]):
    def __init__(
        self, prepare: Callable[[_Cell], _Cell], build: Callable[[_Cell, Share[_Cell]], None], cores: int
    ) -> None:
        self._prepare = prepare
        self._build = build
        width = min(cores + 1, _MOST_CELLS_AT_A_TIME)
        self._downloads = ThreadPoolExecutor(_DOWNLOADS_AT_A_TIME)
        self._leaders = ThreadPoolExecutor(width)
        self._followers = ThreadPoolExecutor(width)

    def run(self, families: Sequence[Sequence[_Cell]]) -> None:
        try:
            prepared = self._start_downloads(families)
            running = [self._leaders.submit(self._build_family, family) for family in prepared]
            for future in running:
                waiting.result(future)
        except BaseException:
            process.stop_all()
            raise
        finally:
            for pool in (self._downloads, self._leaders, self._followers):
                pool.shutdown(cancel_futures=True)

    def _start_downloads(self, families: Sequence[Sequence[_Cell]]) -> list[list[Future[_Cell | None]]]:
        """Queue every cell's preparation: each family's first cell before any family's second."""
        prepared: list[list[Future[_Cell | None]]] = [[] for _ in families]
        for rank in range(max(map(len, families), default=0)):
            for family, futures in zip(families, prepared, strict=True):
                if rank < len(family):
                    futures.append(self._downloads.submit(self._prepare_or_finish, family[rank]))
        return prepared

    def _prepare_or_finish(self, cell: _Cell) -> _Cell | None:
        """Return the prepared cell. One that needs no turn is finished at once, and gives None."""
        prepared = self._prepare(cell)
        if prepared.needs_turn:
            return prepared
        self._build(prepared, _share_with_none)
        return None

    def _build_family(self, queue: list[Future[_Cell | None]]) -> None:
        followers = []

        def share(is_served: Callable[[_Cell], bool]) -> list[_Cell]:
            served = []
            while queue:
                cell = queue.pop(0).result()
                if cell is None:
                    continue
                if is_served(cell):
                    served.append(cell)
                else:
                    followers.append(self._followers.submit(self._build, cell, _share_with_none))
            return served

        while queue:
            leader = queue.pop(0).result()
            if leader is not None:
                self._build(leader, share)
        for follower in followers:
            follower.result()


def _share_with_none(is_served: Callable[[_Cell], bool]) -> list[_Cell]:
    return []
