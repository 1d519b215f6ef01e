"""How far a search has come, as a share of the time that it is expected to take."""

from __future__ import annotations

from perfnb.model.units import counted, format_seconds
from perfnb.stats.paired import min_pairs
from perfnb.tuning.candidate import Candidate
from perfnb.tuning.job import Job, Progress
from perfnb.tuning.pool import CandidatePool
from perfnb.tuning.race import MAX_FINALISTS
from perfnb.tuning.selection import WinnerSelection
from perfnb.tuning.trial_log import TrialLog

_CLOSING_RUNS = 2  # of the reference and of the winner, for their traces


class ProgressMeter:
    """Its share never falls, and stays below 1 while the search goes on."""

    def __init__(self, job: Job, pool: CandidatePool, log: TrialLog) -> None:
        self._job, self._pool, self._log = job, pool, log
        self._share = 0.0

    def read(self, doing: str, selection: WinnerSelection, elapsed: float) -> Progress:
        job, race, trials = self._job, self._pool.race, self._log.trials
        if challenger := selection.challenger:
            doing = f"confirming {challenger.configuration.name}, pair {len(selection.samples) // 2 + 1}"
        elif doing == "timing" and race.candidates:
            runs = max(each.taken for each in race.candidates)
            doing = f"timing {counted(len(race.candidates), 'configuration')}, round {runs}"
        leaders = [(race.adjusted_seconds(each), each.configuration) for each in race.ranked()[:1]]
        if job.executor:
            leaders += ((trials[each.position].seconds or 0.0, each) for each in self._log.fastest(1))
        for seconds, leader in sorted(leaders, key=lambda each: each[0])[:1]:
            doing = f"{leader.name} leads at {format_seconds(seconds)}; {doing}"
        expected = min(job.max_seconds, elapsed + self._seconds_left(selection, elapsed))
        self._share = min(0.99, max(self._share, elapsed / expected if expected else 0.0))
        return Progress(doing, len(trials), len(job.configurations), trials, self._share)

    def _seconds_left(self, selection: WinnerSelection, elapsed: float) -> float:
        """What is left to do if no candidate is dropped before its turn."""
        job, race, baseline = self._job, self._pool.race, self._pool.baseline
        if baseline is None:
            return job.max_seconds
        ranked = [*race.ranked(), *(each for each in race.candidates if not each.own)] or [baseline]
        pairs = max(0, min_pairs(2) - len(selection.samples) // 2) + _CLOSING_RUNS
        seconds = pairs * sum(map(_sample_seconds, {baseline, ranked[0]}))
        if selection.finalists:
            return seconds
        done, total = len(self._log.trials), len(job.configurations)
        seconds += (total - done) * elapsed / max(1, done)
        for place in range(max(len(ranked), min(MAX_FINALISTS, total) * (done < total))):
            candidate = ranked[min(place, len(ranked) - 1)]
            due = race.samples_due(2 ** place.bit_length()) if place < MAX_FINALISTS else 0
            seconds += max(0, job.settings.warmups + due - candidate.taken) * _sample_seconds(candidate)
        return seconds


def _sample_seconds(candidate: Candidate) -> float:
    latest = candidate.latest
    return max(latest.wall_ns, latest.spent_ns) / 1e9 if latest else candidate.estimate or 0.0
