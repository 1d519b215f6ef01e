"""The trials so far, and their copy in the cache."""

from __future__ import annotations

import time
from collections import Counter
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from perfnb.formats.tuning_cache import Entry, cache_folder, read_entry, remove_entry, write_entry
from perfnb.measure.tuning.job import Job
from perfnb.measure.tuning.race import Entrant
from perfnb.measure.tuning.space import Configuration
from perfnb.model.errors import FormatError, PerfnbError
from perfnb.model.record import printable
from perfnb.model.tuning import NOT_TRIED, Trial, TrialStatus
from perfnb.stats.median import MedianSequence

LOST = "its worker was lost"

_SAVE_EVERY_SECONDS = 1.0
_SAVE_SHARE = 20  # the search runs this many times as long as the last save took, before the next
_WITHIN_REACH = 1.5


class Ledger:
    def __init__(self, job: Job) -> None:
        self._job = job
        self._known = {each.position: each for each in job.configurations}
        self.trials: dict[int, Trial] = {}
        self.notes: list[str] = []
        self.last_cause = ""
        self.last_error: BaseException | None = None
        self._path: Path | None = None
        self._next_save = time.monotonic() + _SAVE_EVERY_SECONDS

    def record(
        self,
        configuration: Configuration,
        status: TrialStatus,
        reason: str = "",
        error: BaseException | None = None,
    ) -> None:
        self.trials[configuration.position] = Trial(configuration.labels, status, printable(reason))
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

    def count(self, status: TrialStatus) -> int:
        return sum(trial.status == status for trial in self.trials.values())

    def having(self, status: TrialStatus) -> list[Configuration]:
        return [self._known[position] for position, trial in self.trials.items() if trial.status == status]

    def untried(self) -> list[Configuration]:
        return [each for position, each in self._known.items() if position not in self.trials]

    def fastest(self, most: int) -> list[Configuration]:
        """Those that were timed elsewhere or earlier, and deserve a place in the final."""
        timed = sorted((trial.seconds, position) for position, trial in self.trials.items() if trial.seconds)
        return [
            self._known[position]
            for seconds, position in timed[:most]
            if seconds <= _WITHIN_REACH * timed[0][0]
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

    # The cache.

    def open_cache(self, key: str) -> Entry | None:
        self._path = cache_folder() / f"{key}.json"
        try:
            entry = None if self._job.settings.fresh else read_entry(self._path)
            known = {str(position): each.labels for position, each in self._known.items()}
            if entry and any(known.get(position) != trial.values for position, trial in entry.trials.items()):
                raise FormatError("its trials are not of this space")
            if entry and entry.complete and sum(trial.best for trial in entry.trials.values()) != 1:
                raise FormatError("it names no winner")
        except FormatError as error:
            self.notes.append(printable(f"A damaged cache entry was dropped ({error})."))
            remove_entry(self._path)
            return None
        return entry

    def adopt(self, entry: Entry) -> int:
        """Take over the trials that need not be made again, and return how many they are."""
        kept = {
            int(position): replace(trial, best=False, reference=False, tied=trial.tied and entry.complete)
            for position, trial in entry.trials.items()
            if trial.seconds or (trial.status in ("wrong", "error") and not trial.reason.startswith(LOST))
        }
        self.trials = kept | self.trials
        return len(kept)

    def is_save_due(self) -> bool:
        return self._path is not None and time.monotonic() >= self._next_save

    def save(self, *, complete: bool = False) -> None:
        if self._path is None:
            return
        began = time.monotonic()
        complete &= not any(trial.reason.startswith(LOST) for trial in self.trials.values())
        trials = {str(position): trial for position, trial in self.trials.items()}
        try:
            write_entry(self._path, Entry(self._path.stem, complete, trials))
        except PerfnbError as error:
            cause = str(error).rpartition(": ")[2]
            self.notes.append(f"The search was not cached ({cause}); PERFNB_CACHE_DIR sets the folder.")
            self._path = None
        now = time.monotonic()
        self._next_save = now + max(_SAVE_EVERY_SECONDS, _SAVE_SHARE * (now - began))

    def forget(self) -> None:
        if self._path:
            remove_entry(self._path)
        self._path = None
