"""A configuration that is being timed, with the samples that it has given."""

from __future__ import annotations

from dataclasses import dataclass, field

from perfnb.model.samples import Sample
from perfnb.timing.runner import Timing
from perfnb.tuning.errors import Failed, Failure
from perfnb.tuning.runner import ConfigurationRunner
from perfnb.tuning.space import Configuration

_MAX_FAILURES = 5  # in a row


@dataclass(eq=False)
class Candidate:
    """A configuration that passed its check, and its times. A failed sample is counted and retaken."""

    runner: ConfigurationRunner
    taken: int = 1
    """Its samples so far, of which the checked run was the first."""
    early: list[float] = field(default_factory=list)
    """The seconds per run in each warm-up."""
    times: list[float] = field(default_factory=list)
    """The seconds per run in each later sample."""
    own: dict[int, float] = field(default_factory=dict)
    """By round: the seconds per run, less the time that other processes took."""
    latest: Timing | None = None
    """Its last timing, even if that calibrated it or its round was never finished."""
    samples: list[Sample] = field(default_factory=list)
    """All its timings, by both clocks."""
    failed: int = 0
    failure: Failure | None = None
    is_broken: bool = False
    """Whether it failed too often in a row."""

    @property
    def configuration(self) -> Configuration:
        return self.runner.configuration

    @property
    def estimate(self) -> float | None:
        """The seconds of its first run, which was traced and so is only a rough guide."""
        return self.runner.estimate

    def latest_samples(self) -> list[Sample]:
        """Those after its warm-ups, or else its last one."""
        return self.samples[-max(1, len(self.times)) :]

    async def time(self, runs: int) -> Timing | None:
        for _ in range(0 if self.is_broken else _MAX_FAILURES):
            try:
                # A long batch of code that sometimes fails might never get through.
                self.latest = await self.runner.time(1 if self.failure else runs)
                self.samples.append(self.latest.as_sample(0, len(self.samples)))
                return self.latest
            except Failed as failed:
                self.failed, self.failure = self.failed + 1, failed.failure
        self.is_broken = True
        return None
