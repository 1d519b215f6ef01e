"""Timed samples, stored by column."""

from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from perfnb.model.record import Record


class Span(NamedTuple):
    """The seconds between which one run's time would lie on an idle machine, with no instrument on."""

    low: float
    high: float

    @classmethod
    def of(cls, seconds: float, cpu_seconds: float, waited: float, overhead: float = 0.0) -> "Span":
        """The wait for a core is taken off. Code that kept the cores busy may have waited for itself."""
        running = max(seconds - waited, seconds / 100)
        return cls(max(running - overhead, seconds / 100), max(running, min(seconds, cpu_seconds)))


class TracedRuns(Record, frozen=True):
    """The times of a variant's runs under the tracers. ``None`` where those or an import cost too much."""

    real: Span | None = None
    rerun: Span | None = None


class Pace(Record, frozen=True):
    """What the reruns cost, for predicting how long more of them would take."""

    before_seconds: float
    """The time of the passes before the first sample."""
    sampling_seconds: float


class Sample(NamedTuple):
    """``runs`` runs of one variant, timed together. Times are totals."""

    variant: int
    round: int
    runs: int
    wall_ns: int
    cpu_ns: int
    delay_ns: int | None
    """Time spent ready to run but waiting for a core."""
    kernel_ns: int | None = None
    """The kernel time of the same number of runs by the device's clock, measured in a separate batch."""

    @property
    def seconds(self) -> float:
        return self.wall_ns / self.runs / 1e9

    @property
    def cpu_seconds(self) -> float:
        return self.cpu_ns / self.runs / 1e9

    @property
    def kernel_seconds(self) -> float | None:
        return None if self.kernel_ns is None else self.kernel_ns / self.runs / 1e9

    @property
    def lost_share(self) -> float | None:
        """The share of the sample that went to other processes."""
        return None if self.delay_ns is None else min(1.0, self.delay_ns / self.wall_ns)

    @property
    def span(self) -> Span:
        return Span.of(self.seconds, self.cpu_seconds, self.seconds * (self.lost_share or 0))


class Samples(Record, frozen=True):
    """Every sample in the order taken. ``variant`` indexes the check's variants."""

    variant: tuple[int, ...] = ()
    round: tuple[int, ...] = ()
    runs: tuple[int, ...] = ()
    wall_ns: tuple[int, ...] = ()
    cpu_ns: tuple[int, ...] = ()
    delay_ns: tuple[int | None, ...] = ()
    kernel_ns: tuple[int | None, ...] = ()
    """Empty where no sample has one."""

    def __post_init__(self) -> None:
        if len(set(map(len, self._columns()))) > 1:
            raise ValueError("the sample columns differ in length")
        if min((*self.runs, *self.wall_ns, *(ns for ns in self.kernel_ns if ns is not None)), default=1) < 1:
            raise ValueError("a sample has no runs or no time")

    @classmethod
    def of(cls, samples: Iterable[Sample]) -> "Samples":
        columns = list(zip(*samples, strict=True))
        return cls(*(columns if columns and any(columns[-1]) else columns[:-1]))

    def _columns(self) -> tuple[tuple[Any, ...], ...]:
        host = self.variant, self.round, self.runs, self.wall_ns, self.cpu_ns, self.delay_ns
        return (*host, self.kernel_ns) if self.kernel_ns else host

    def rows(self) -> Iterator[Sample]:
        return map(Sample, *self._columns())

    def of_variant(self, index: int) -> list[Sample]:
        return [sample for sample in self.rows() if sample.variant == index]

    def pairs(self, index: int) -> list[tuple[Sample, Sample]]:
        """The baseline's sample and variant ``index``'s, for each round that has both."""
        baseline = {sample.round: sample for sample in self.of_variant(0)}
        return [(baseline[one.round], one) for one in self.of_variant(index) if one.round in baseline]
