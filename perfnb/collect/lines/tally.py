"""Adding samples up by line, and turning the sums into a record."""

from __future__ import annotations

import linecache
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from msgspec.structs import replace

from perfnb.collect.lines.places import Place, Position
from perfnb.collect.stacks.labels import cell_name, file_label, shortened_source
from perfnb.model.advice import MEMORY_KINDS, Pattern, summed
from perfnb.model.lines import LibraryCall, LineCost, LineProfile
from perfnb.model.measurement import Source

_MAX_ROWS = 500
_MAX_CALLS = 5


class Spent(NamedTuple):
    """Seconds, by what a thread was doing."""

    python: float = 0.0
    native: float = 0.0
    waiting: float = 0.0
    gc: float = 0.0

    def plus(self, other: Spent) -> Spent:
        return Spent(self[0] + other[0], self[1] + other[1], self[2] + other[2], self[3] + other[3])

    def times(self, factor: float) -> Spent:
        return Spent(self[0] * factor, self[1] * factor, self[2] * factor, self[3] * factor)


class Error(NamedTuple):
    """By how many seconds a true time may lie below and above its estimate."""

    below: float = 0.0
    above: float = 0.0

    def plus(self, other: Error) -> Error:
        return Error(self.below + other.below, self.above + other.above)

    def times(self, factor: float) -> Error:
        return Error(self.below * factor, self.above * factor)


class LineMemory(NamedTuple):
    peak_bytes: int | None = None
    retained_bytes: int | None = None
    checked: bool = False


@dataclass
class _Row:
    spent: Spent = field(default_factory=Spent)
    error: Error = field(default_factory=Error)
    samples: int = 0
    checked: bool = False
    patterns: list[Pattern] = field(default_factory=list)
    calls: defaultdict[str, float] = field(default_factory=lambda: defaultdict(float))
    callbacks: defaultdict[str, float] = field(default_factory=lambda: defaultdict(float))


class Tally:
    """What a sampler has found so far."""

    def __init__(self, runs: int = 1) -> None:
        self.runs = runs
        self.spent: dict[Position, Spent] = {}
        self.errors: dict[Position, Error] = {}
        """Of the times from which a tracer's cost was taken off."""
        self.counts: defaultdict[Position, int] = defaultdict(int)
        self.memory: dict[Place, LineMemory] = {}
        self.patterns: list[tuple[Place, Pattern]] = []
        self.has_memory = self.memory_is_lower_bound = False
        self.seconds = 0.0
        self.queued_seconds = 0.0
        """How much of the waiting was for a core."""
        self.samples = 0

    @property
    def error_seconds(self) -> float:
        return sum(map(max, self.errors.values()))

    def add(self, position: Position, spent: Spent, samples: int = 1) -> None:
        before = self.spent.get(position)
        self.spent[position] = before.plus(spent) if before else spent
        self.counts[position] += samples

    def add_error(self, position: Position, error: Error) -> None:
        self.errors[position] = error.plus(self.errors.get(position, Error()))

    def merge(self, other: Tally) -> None:
        """Add further runs of the same code."""
        for position, spent in other.spent.items():
            self.add(position, spent, other.counts[position])
        for position, error in other.errors.items():
            self.add_error(position, error)
        self.default_memory(other)
        self.patterns += other.patterns
        self.seconds += other.seconds
        self.queued_seconds += other.queued_seconds
        self.samples += other.samples
        self.runs += other.runs

    def default_memory(self, other: Tally) -> None:
        """Take another run's memory, unless it has its own."""
        if not self.has_memory:
            self.memory, self.has_memory = other.memory, other.has_memory
            self.memory_is_lower_bound = other.memory_is_lower_bound
            sized = (each for each in other.patterns if each[1].kind in MEMORY_KINDS)
            self.patterns += [(place, replace(each, seconds=0.0, samples=0)) for place, each in sized]

    def scale(self, factor: float) -> None:
        self.spent = {position: spent.times(factor) for position, spent in self.spent.items()}
        self.errors = {position: error.times(factor) for position, error in self.errors.items()}
        self.patterns = [
            (place, replace(each, seconds=each.seconds * factor)) for place, each in self.patterns
        ]

    def stretch(self, run_seconds: float) -> None:
        """Rescale the times to a run time that was measured without the sampler, keeping their shares."""
        if self.seconds:
            factor = run_seconds * self.runs / self.seconds
            self.scale(factor)
            self.queued_seconds *= factor
        self.seconds = run_seconds * self.runs

    def take_off(self, position: Position, taken: Spent) -> None:
        """Subtract time from a position and from the run."""
        self.spent[position] = self.spent[position].plus(taken.times(-1))
        self.seconds -= sum(taken)

    def profile(self, source: Source | None = None) -> LineProfile:
        """Build the profile of one run. ``source`` is the text of the checked code."""
        runs = self.runs
        rows: defaultdict[Place, _Row] = defaultdict(_Row)
        rows.update((place, _Row(checked=held.checked)) for place, held in self.memory.items())
        for position, spent in self._unqueued():
            row = rows[position.place]
            row.spent, row.samples = row.spent.plus(spent), row.samples + self.counts[position]
            row.error = row.error.plus(self.errors.get(position, Error()))
            row.checked |= position.is_checked
            row.calls[position.call] += sum(spent)
            row.callbacks[position.callback_of] += sum(spent)
        checked = {place.file for place, row in rows.items() if row.checked}
        for place, pattern in self.patterns:  # a loop's heading may have no sample of its own
            is_checked = place.file in checked and not (source and source.line(place.line) is None)
            row = rows.setdefault(place, _Row(checked=is_checked))
            row.patterns.append(replace(pattern, seconds=pattern.seconds / runs))
        ranked = sorted(rows.items(), key=lambda item: -sum(item[1].spent))
        kept = [
            item
            for rank, item in enumerate(ranked)
            if rank < _MAX_ROWS or item[0] in self.memory or item[1].patterns
        ]
        files = {file: cell_name(file) or file_label(file) for file in {place.file for place, _ in kept}}
        costs = (self._cost(place, files[place.file], row, runs, source) for place, row in kept)
        return LineProfile(tuple(costs), self.seconds / runs, self.samples, runs)

    def _unqueued(self) -> Iterator[tuple[Position, Spent]]:
        """The times with waits for a core counted as running, since those slow all the work alike."""
        running = sum(spent.python + spent.native for spent in self.spent.values())
        for position, spent in self.spent.items():
            own = spent.python + spent.native
            moved = own and min(spent.waiting, self.queued_seconds * own / running) / own
            yield (
                position,
                Spent(
                    spent.python * (1 + moved),
                    spent.native * (1 + moved),
                    max(0.0, spent.waiting - own * moved),
                    spent.gc,
                ),
            )

    def _cost(self, place: Place, file: str, row: _Row, runs: int, source: Source | None) -> LineCost:
        typed = source.line(place.line) if source and row.checked else None
        text = linecache.getline(place.file, place.line) if typed is None else typed
        spent, memory = row.spent.times(1 / runs), self.memory.get(place, LineMemory())
        return LineCost(
            file,
            place.line,
            place.function,
            shortened_source(text.strip()),
            python_seconds=spent.python,
            native_seconds=spent.native,
            waiting_seconds=spent.waiting,
            gc_seconds=spent.gc,
            seconds_below=row.error.below / runs,
            seconds_above=row.error.above / runs,
            samples=row.samples,
            peak_bytes=memory.peak_bytes,
            retained_bytes=memory.retained_bytes,
            memory_is_lower_bound=self.memory_is_lower_bound and place in self.memory,
            calls=_longest(row.calls, runs),
            callbacks=_longest(row.callbacks, runs),
            checked=row.checked,
            patterns=summed(row.patterns),
        )


def _longest(seconds: dict[str, float], runs: int) -> tuple[LibraryCall, ...]:
    names = sorted(filter(None, seconds), key=lambda name: -seconds[name])[:_MAX_CALLS]
    return tuple(LibraryCall(name, seconds[name] / runs) for name in names)
