"""The trials so far."""

from __future__ import annotations

from collections import Counter
from typing import Any

from msgspec.structs import replace

from perfnb.model.tuning import NOT_TRIED, Trial, TrialStatus
from perfnb.stats.median import MedianSequence
from perfnb.tuning.job import Job
from perfnb.tuning.race import Entrant
from perfnb.tuning.space import Configuration

LOST = "its worker was lost"

_WITHIN_REACH = 1.5


class Ledger:
    def __init__(self, job: Job) -> None:
        self._known = {each.position: each for each in job.configurations}
        self.trials: dict[int, Trial] = {}
        self.notes: list[str] = []
        self.last_cause = ""
        self.last_error: BaseException | None = None
        self._borrowed: dict[int, tuple[int, float]] = {}
        """Trials timed elsewhere or earlier: one that is timed here too, and the ratio to it."""

    def record(
        self,
        configuration: Configuration,
        status: TrialStatus,
        reason: str = "",
        error: BaseException | None = None,
    ) -> None:
        self.trials[configuration.position] = Trial(configuration.labels, status, reason)
        self._borrowed.pop(configuration.position, None)
        if status in ("wrong", "error"):
            self.last_cause, self.last_error = f"{configuration.name}: {reason}", error

    def record_times(self, configuration: Configuration, entrant: Entrant[Any], why: str = "") -> None:
        """One that was dropped during its warm-ups has only those to go by, and gets no interval."""
        trial, failure = self.trials[configuration.position], entrant.failure
        if failure and (entrant.is_broken or not (entrant.times or entrant.early)):
            what = "its samples kept failing" if entrant.times else "it has no valid sample"
            self.record(configuration, "error", f"{what}: {failure.reason}", failure.error)
            self.amend(configuration, failed=entrant.failed)
        elif trial.status in ("ok", "unchecked") and (times := entrant.times or entrant.early):
            sequence = MedianSequence(times)
            low, high = (entrant.times and sequence.interval) or (None, None)
            dropped = failure and f"{entrant.failed:,} of its samples failed: {failure.reason}"
            self.amend(
                configuration,
                reason=trial.reason if trial.status == "unchecked" else dropped or why,
                seconds=sequence.median if entrant.times else min(times),
                low=low,
                high=high,
                samples=len(times),
                failed=entrant.failed,
            )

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
        """Put borrowed times on today's scale. Or a loser of a quieter day might look the faster."""
        for position in self._borrowed:
            self._align(position)

    def _align(self, position: int) -> None:
        anchor, ratio = self._borrowed[position]
        if anchor not in self._borrowed and (own := self.trials.get(anchor)) and own.seconds:
            self.rescale(position, ratio * own.seconds)

    def start_over(self, trials: dict[int, Trial]) -> None:
        self.trials = trials
        self._borrowed.clear()

    def count(self, status: TrialStatus) -> int:
        return sum(trial.status == status for trial in self.trials.values())

    def having(self, status: TrialStatus) -> list[Configuration]:
        return [self._known[position] for position, trial in self.trials.items() if trial.status == status]

    def untried(self) -> list[Configuration]:
        return [each for position, each in self._known.items() if position not in self.trials]

    def fastest(self, most: int) -> list[Configuration]:
        """Those that were timed elsewhere or earlier, and deserve a place in the final.

        A busy worker's ratios are rough, so an interval that comes within reach is enough.
        """
        timed = sorted((trial.seconds, position) for position, trial in self.trials.items() if trial.seconds)
        return [
            self._known[position]
            for seconds, position in timed[:most]
            if (self.trials[position].low or seconds) <= _WITHIN_REACH * timed[0][0]
        ]

    def all_trials(self, why_not: str) -> tuple[tuple[Trial, ...], dict[str, int]]:
        """In the order of the space, and their tally."""
        reason = f"{NOT_TRIED}: {why_not}"
        trials = tuple(
            self.trials.get(position) or Trial(self._known[position].labels, "unchecked", reason)
            for position in sorted(self._known)
        )
        counts = Counter(trial.status if trial.tried else NOT_TRIED for trial in trials)
        return trials, dict(counts + Counter(tied=sum(trial.tied for trial in trials)))
