"""The record of a search's trials, as they are made."""

from __future__ import annotations

import re
from collections import Counter
from typing import Any

from msgspec.structs import replace

from perfnb.model.reasons import Kind, Reason, because
from perfnb.model.tuning import NOT_TRIED, Trial, TrialStatus
from perfnb.render.reasons import explain
from perfnb.stats.median import MedianSequence
from perfnb.tuning.candidate import Candidate
from perfnb.tuning.job import Job
from perfnb.tuning.space import Configuration

# Errors that tell of the machine on that day, which the cache's key cannot see.
_TRANSIENT_ERROR = re.compile(
    r"out.?of.?memory|SIGKILL|MemoryAllocation|(Memory|Import|NotFound|Permission|Timeout|OS)Error",
    re.IGNORECASE,
)

_WITHIN_REACH = 1.5


class TrialLog:
    """The trials of a search by position, and the notes for its card."""

    def __init__(self, job: Job) -> None:
        self._known = {each.position: each for each in job.configurations}
        self.trials: dict[int, Trial] = {}
        self.reasons: dict[int, Reason | None] = {}
        """By position: the record behind the ``reason`` of each trial that was checked here."""
        self.notes: list[str] = []
        self.clock = self.why_wall = ""
        """As in ``Tuning``."""
        self.last_cause = ""
        self.last_error: BaseException | None = None
        self._borrowed: dict[int, tuple[int, float]] = {}
        """Trials timed elsewhere or earlier: one that is timed here too, and the ratio to it."""

    def record(
        self,
        configuration: Configuration,
        status: TrialStatus,
        reason: Reason | None = None,
        error: BaseException | None = None,
    ) -> None:
        self.trials[configuration.position] = trial = Trial(
            configuration.labels,
            status,
            transient=status == "error" and _is_transient(reason),
            **_worded(reason),
        )
        self.reasons[configuration.position] = reason
        self._borrowed.pop(configuration.position, None)
        if status in ("wrong", "error"):
            self.last_cause, self.last_error = f"{configuration.name}: {trial.reason}", error

    def record_times(self, candidate: Candidate, why_dropped: Reason | None = None) -> None:
        """Store a candidate's time. If it has only warm-ups, that is their quickest, with no interval."""
        configuration, failure = candidate.configuration, candidate.failure
        trial, times = self.trials[configuration.position], candidate.times or candidate.early
        if failure and (candidate.is_broken or not times):
            kind = Kind.KEPT_FAILING if candidate.times else Kind.NO_VALID_SAMPLE
            self.record(configuration, "error", because(kind, failure.reason), failure.error)
            self.amend(configuration, failed=candidate.failed)
        elif trial.status in ("ok", "unchecked") and times:
            sequence = MedianSequence(times)
            low, high = (candidate.times and sequence.interval) or (None, None)
            seconds = sequence.median if candidate.times else min(times)
            self.amend(
                configuration,
                seconds=seconds,
                low=low,
                high=high,
                samples=len(times),
                failed=candidate.failed,
            )
            if trial.status == "ok":
                if failure:
                    why_dropped = Reason(
                        Kind.SOME_SAMPLES_FAILED, amount=candidate.failed, causes=(failure.reason,)
                    )
                self.set_reason(configuration, why_dropped)

    def set_reason(self, configuration: Configuration, reason: Reason | None) -> None:
        self.reasons[configuration.position] = reason
        self.amend(configuration, **_worded(reason))

    def amend(self, configuration: Configuration, **fields: Any) -> None:
        self.trials[configuration.position] = replace(self.trials[configuration.position], **fields)

    def rescale(self, position: int, seconds: float) -> None:
        trial = self.trials[position]
        if trial.seconds:
            low, high = (bound and bound * seconds / trial.seconds for bound in (trial.low, trial.high))
            self.trials[position] = replace(trial, seconds=seconds, low=low, high=high)

    def borrow(self, position: int, trial: Trial, anchor: int, anchor_seconds: float | None) -> None:
        """Take in a trial that was timed when, or where, the ``anchor`` took ``anchor_seconds``."""
        self.trials[position] = trial
        if trial.seconds and anchor_seconds:
            self._borrowed[position] = anchor, trial.seconds / anchor_seconds
            self._align(position)

    def align(self) -> None:
        """Rescale cached and remote times to this machine's present speed, so that they compare."""
        for position in self._borrowed:
            self._align(position)

    def _align(self, position: int) -> None:
        anchor, ratio = self._borrowed[position]
        if anchor not in self._borrowed and (own := self.trials.get(anchor)) and own.seconds:
            self.rescale(position, ratio * own.seconds)

    def start_over(self, trials: dict[int, Trial]) -> None:
        self.trials = trials
        self._borrowed.clear()

    def forget_times(self, anchor: int) -> None:
        """Keep the failures, and the ``anchor`` without its times. The rest are untried again."""
        kept = {key: trial for key, trial in self.trials.items() if trial.status in ("wrong", "error")}
        timeless = replace(self.trials[anchor], seconds=None, low=None, high=None, samples=0)
        self.start_over(kept | {anchor: timeless})

    def count(self, status: TrialStatus) -> int:
        return sum(trial.status == status for trial in self.trials.values())

    def having(self, status: TrialStatus) -> list[Configuration]:
        return [self._known[position] for position, trial in self.trials.items() if trial.status == status]

    def untried(self) -> list[Configuration]:
        return [each for position, each in self._known.items() if position not in self.trials]

    def fastest(self, most: int) -> list[Configuration]:
        """The quickest configurations in the log, to race again after a resume or a worker's rounds.

        A busy worker's ratios are rough, so the low end of an interval counts.
        """
        timed = sorted((trial.seconds, position) for position, trial in self.trials.items() if trial.seconds)
        return [
            self._known[position]
            for seconds, position in timed[:most]
            if (self.trials[position].low or seconds) <= _WITHIN_REACH * timed[0][0]
        ]

    def all_trials(self, why_not: Reason) -> tuple[tuple[Trial, ...], dict[str, int]]:
        """Every trial in the order of the space, and the count of each status."""
        untried = _worded(because(Kind.NOT_TRIED, why_not))
        trials = tuple(
            self.trials.get(position) or Trial(self._known[position].labels, "unchecked", **untried)
            for position in sorted(self._known)
        )
        counts = Counter(trial.status if trial.tried else NOT_TRIED for trial in trials)
        return trials, dict(counts + Counter(tied=sum(trial.tied for trial in trials)))


def _worded(reason: Reason | None) -> dict[str, Any]:
    """A trial's fields for this reason."""
    return {"reason": explain(reason), "kind": reason.kind.value} if reason else {"reason": "", "kind": ""}


def _is_transient(reason: Reason | None) -> bool:
    causes = reason.with_causes() if reason else ()
    return any(each.kind is Kind.WORKER_LOST or _TRANSIENT_ERROR.search(each.detail) for each in causes)
