"""Adding cells up into one profile, in bounded memory."""

from collections import defaultdict
from collections.abc import Iterable
from heapq import nlargest

from msgspec.structs import replace

from perfnb.model.advice import summed
from perfnb.model.cells import CellCost, MemoryPoint, NotebookProfile, costliest
from perfnb.model.lines import LibraryCall, LineCost, LineProfile
from perfnb.model.record import Record
from perfnb.profiling.timeline import Timeline

MAX_CELLS = MAX_LINES = 1000
_MAX_CALLS = _MAX_NOTES = 5


class CellRun(Record, frozen=True):
    """All that was seen of one cell's run. Its timeline starts at zero."""

    cost: CellCost
    lines: tuple[LineCost, ...] = ()
    samples: int = 0
    timeline: tuple[MemoryPoint, ...] = ()
    notes: tuple[str, ...] = ()


class CellLog:
    """The profile of all the cells so far.

    If there are too many, it keeps the slowest, largest and latest.
    """

    def __init__(self, *, is_live: bool) -> None:
        self.cells: list[CellCost] = []
        self._is_live = is_live
        self._lines: dict[tuple[str, int, str, str], LineCost] = {}
        self._timeline = Timeline()
        self._notes: dict[str, None] = {}
        self._count, self._samples, self._seconds = 0, 0, 0.0

    def add(self, run: CellRun) -> None:
        for point in run.timeline:
            self._timeline.add(MemoryPoint(self._seconds + point.seconds, point.bytes, run.cost.number))
        self._count += 1
        self._samples += run.samples
        self._seconds += run.cost.seconds
        self._notes = dict.fromkeys([*self._notes, *run.notes][-_MAX_NOTES:])
        self.cells.append(run.cost)
        for row in run.lines:
            earlier = self._lines.pop(_key(row), None)
            self._lines[_key(row)] = _sum(earlier, row) if earlier else row
        if len(self.cells) > MAX_CELLS:
            self.cells = costliest(self.cells, MAX_CELLS // 4, latest=True)
        if len(self._lines) > MAX_LINES:
            self._lines = {
                _key(row): row for row in costliest([*self._lines.values()], MAX_LINES // 4, latest=True)
            }

    def profile(self) -> NotebookProfile:
        rows = sorted(self._lines.values(), key=lambda row: -row.seconds)
        omitted = self._count - len(self.cells)
        return NotebookProfile(
            tuple(self.cells),
            LineProfile(tuple(rows), self._seconds, self._samples),
            tuple(self._timeline.points),
            is_live=self._is_live,
            omitted_cells=omitted,
            omitted_seconds=max(0.0, self._seconds - sum(c.seconds for c in self.cells)) if omitted else 0.0,
            notes=tuple(self._notes),
        )


def _key(row: LineCost) -> tuple[str, int, str, str]:
    return row.file, row.line, row.function, row.source


def _sum(one: LineCost, other: LineCost) -> LineCost:
    return replace(
        other,
        python_seconds=one.python_seconds + other.python_seconds,
        native_seconds=one.native_seconds + other.native_seconds,
        waiting_seconds=one.waiting_seconds + other.waiting_seconds,
        gc_seconds=one.gc_seconds + other.gc_seconds,
        samples=one.samples + other.samples,
        peak_bytes=_most(one.peak_bytes, other.peak_bytes),
        retained_bytes=_most(one.retained_bytes, other.retained_bytes),
        memory_is_lower_bound=one.memory_is_lower_bound or other.memory_is_lower_bound,
        calls=_longest((*one.calls, *other.calls)),
        callbacks=_longest((*one.callbacks, *other.callbacks)),
        patterns=summed((*one.patterns, *other.patterns)),
    )


def _most(*sizes: int | None) -> int | None:
    """Not their sum, since a later cell may have freed what an earlier one left."""
    return max((size for size in sizes if size is not None), default=None)


def _longest(calls: Iterable[LibraryCall]) -> tuple[LibraryCall, ...]:
    seconds = defaultdict[str, float](float)
    for call in calls:
        seconds[call.name] += call.seconds
    return tuple(
        LibraryCall(name, seconds[name]) for name in nlargest(_MAX_CALLS, seconds, seconds.__getitem__)
    )
