"""The interface of whatever runs a variant, wherever that happens."""

from __future__ import annotations

from typing import NamedTuple, Protocol

from perfnb.collect.lines.tally import Tally
from perfnb.model.measurement import Memory
from perfnb.model.reasons import Reason
from perfnb.model.samples import Sample, Span
from perfnb.model.stacks import Profile
from perfnb.timing.observe import Observation


class Timing(NamedTuple):
    """Some runs, timed together. Times are totals."""

    runs: int
    wall_ns: int
    cpu_ns: int
    delay_ns: int | None
    """The part of ``wall_ns`` that was spent waiting for a core."""
    spent_ns: int
    """The whole cost of the runs, including restoring their inputs and excluding waits for a core."""
    kernel_ns: int | None = None
    """The kernel time of the same number of runs by the device's clock. It is not part of ``spent_ns``."""
    printing_seconds: float = 0.0
    """An allowance for the output that one run would have shown, had it not been silent."""

    @property
    def seconds(self) -> float:
        return self.wall_ns / self.runs / 1e9

    @property
    def own_seconds(self) -> float:
        """A run's time less what other processes took, but never less than the code itself used.

        A wait while inputs were being put back is shared out over the sample, which may have lost nothing.
        """
        wall_ns = self.wall_ns
        own_ns = max(wall_ns - (self.delay_ns or 0), min(wall_ns, self.cpu_ns), wall_ns / 100)
        return own_ns / self.runs / 1e9

    def as_sample(self, variant: int, round_number: int) -> Sample:
        return Sample(
            variant, round_number, self.runs, self.wall_ns, self.cpu_ns, self.delay_ns, self.kernel_ns
        )


class WarmTrace(NamedTuple):
    observation: Observation
    """What the tracers saw of the last traced rerun."""
    blocker: Reason | None
    """Why there must be no further rerun."""
    comparing_seconds: float
    """The time that it took to find what the rerun had changed."""
    span: Span | None = None
    """The rerun's own time, where that can be told from what the tracers and the guard added."""


class ColdRun(NamedTuple):
    """A run whose caches were emptied first."""

    seconds: float
    labels: tuple[str, ...]
    """The variables whose caches were emptied."""


class RerunAbandoned(Exception):
    """No further rerun is allowed, or none is possible."""

    def __init__(self, reason: Reason) -> None:
        super().__init__(reason)
        self.reason = reason


class RunStopped(RerunAbandoned):
    """The guard stopped a run just before it did something that could not be undone."""


class Timer(Protocol):
    """The part of a runner that the sampler needs."""

    @property
    def estimate(self) -> float | None:
        """The seconds that one run is expected to take, from a run that was not a sample."""

    async def time(self, runs: int) -> Timing | None:
        """Time up to ``runs`` runs. ``None`` means that this code can give no more samples."""


class Runner(Timer, Protocol):
    """Reruns one variant. Every run begins at the variant's starting state, and only records come back.

    The user's exception arrives as ``CodeRaised``.
    """

    @property
    def estimate(self) -> float: ...

    async def time(self, runs: int) -> Timing: ...

    async def vet(self) -> None:
        """Make sure that reruns do no harm, where ``trace`` has not. Both raise ``RunStopped``."""

    async def trace(self) -> WarmTrace:
        """Rerun it under the tracers. The first rerun may take another path than the real run did."""

    async def peak_memory(self) -> Memory: ...

    async def sample_lines(self, seconds: float) -> Tally | None:
        """Sample its lines over at least one rerun, for about ``seconds``."""

    async def profile(self, seconds: float, shares_core: bool) -> Profile | str:
        """Sample its stacks for up to ``seconds``, or say why that gave nothing.

        Raises ``SamplingFailed``.
        """
