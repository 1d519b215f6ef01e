"""Which clock ranks a search: the device's, where a run is its kernels and their launching, or the wall's.

Only the reference and the leader are examined. No run is shorter than its kernels. So if the leader's wall
time is close to its kernel time, no other configuration's wall time can be much better.
"""

from __future__ import annotations

import time

from perfnb.collect.gpu.clocks import kernel_timing_for
from perfnb.model.kernel_time import KernelTiming, is_mostly_kernels, kernel_seconds
from perfnb.model.units import format_seconds
from perfnb.tuning.cache_file import Entry
from perfnb.tuning.candidate import Candidate
from perfnb.tuning.errors import Failed
from perfnb.tuning.pool import CandidatePool
from perfnb.tuning.race import Race
from perfnb.tuning.shared_state import SharedState
from perfnb.tuning.trial_log import TrialLog

_MIN_SAMPLES, _MAX_EXTRA_SAMPLES, _EXTRA_SECONDS = 2, 20, 2.0
_PLAINLY_SLOWER = 1.5


class WrongClock(Exception):
    """Kernel time has misled the search, which must start over by the wall clock."""


class ClockChoice:
    """Chooses the clock that ranks a search, and records the choice in the log."""

    def __init__(self, shared: SharedState, log: TrialLog) -> None:
        self._shared, self._log = shared, log

    async def choose(self, baseline: Candidate, pool: CandidatePool, entry: Entry | None) -> None:
        """Choose from the reference's runs. A cached ``entry`` keeps its clock, whatever the noise."""
        job, first = self._shared.job, baseline.runner.first
        if not (first and first.gpu.waiters and "gpu" in job.options.trace):
            return
        if entry and entry.why_wall:
            self._log.why_wall = entry.why_wall
        elif how := await self._timing_of(baseline):
            if job.executor:
                self._log.why_wall = "an executor's workers time by it"
                return
            self._use(how, pool.race)
            why = _why_unsuited(baseline, how)
            if not why and not (entry and entry.clock == how.clock):
                with pool.timing_lock():
                    why = await _why_slow(baseline, how)
            if why:
                self._give_up(why, pool.race)

    async def verify(self, leader: Candidate, race: Race) -> None:
        """Raise ``WrongClock`` if kernel time does not account for the leader's wall time."""
        if (how := self._shared.kernel_timing) is None:
            return
        self.verify_readings(race)
        own = await self._timing_of(leader)
        if why := _why_unsuited(leader, own) or await _why_slow(leader, how, race.least_wall_seconds):
            self._give_up(why, race)
            raise WrongClock

    def verify_readings(self, race: Race) -> None:
        """Raises ``WrongClock`` if some time in the race was not the device's."""
        if (how := self._shared.kernel_timing) and race.unclocked:
            self._give_up(_cannot_time(how, *race.unclocked), race)
            raise WrongClock

    def _use(self, how: KernelTiming | None, race: Race) -> None:
        self._shared.kernel_timing = how
        self._shared.instruments.times_kernels = race.by_kernels = how is not None
        self._log.clock = how.clock if how else ""

    def _give_up(self, why: str, race: Race) -> None:
        self._use(None, race)
        self._log.why_wall = why

    async def _timing_of(self, candidate: Candidate) -> KernelTiming | None:
        try:
            return kernel_timing_for(await candidate.runner.trace_gpu())
        except Failed:
            return None  # its samples will fail too, and be recorded


def _cannot_time(how: KernelTiming, name: str, cause: str) -> str:
    return f"{how.clock} cannot time {name}: {cause or 'it could not be rerun from one set-up'}"


def _why_unsuited(candidate: Candidate, how: KernelTiming | None) -> str:
    name = candidate.configuration.name
    if how is None:
        return f"{name} was not seen to launch a kernel"
    if how.gap:
        return _cannot_time(how, name, how.gap)
    return "" if how.only_kernels else f"{name} also copies or clears buffers"


async def _why_slow(candidate: Candidate, how: KernelTiming, least_wall_seconds: float | None = None) -> str:
    """Why its kernels do not account for its time. Noise only adds, so it is given some more samples."""
    name, samples, end = candidate.configuration.name, candidate.samples, time.perf_counter() + _EXTRA_SECONDS
    for _ in range(_MAX_EXTRA_SAMPLES):
        if len(samples) >= _MIN_SAMPLES:
            wall = min(sample.seconds for sample in samples)
            is_beaten = least_wall_seconds is not None and wall > _PLAINLY_SLOWER * least_wall_seconds
            if is_mostly_kernels(how, samples) and not is_beaten:
                return ""
            if time.perf_counter() > end:
                break
        if not all(sample.kernel_ns for sample in samples) or not await candidate.time(1):
            break
    if not (kernels := kernel_seconds(samples)) or len(kernels) < len(samples):
        return _cannot_time(how, name, candidate.runner.kernel_gap)
    wall_text = format_seconds(min(sample.seconds for sample in samples))
    return f"{name} takes {wall_text}, and its kernels only {format_seconds(min(kernels))} of that"
