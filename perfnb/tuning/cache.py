"""A search's entry in the cache: what may be taken from it, and when it is written."""

from __future__ import annotations

import time
from pathlib import Path

from msgspec.structs import replace

from perfnb.model.errors import FormatError, PerfnbError
from perfnb.model.live_text import live_only
from perfnb.model.reasons import Kind, Reason
from perfnb.render.reasons import explain
from perfnb.tuning.cache_file import Entry, cache_folder, read_entry, remove_entry, write_entry
from perfnb.tuning.input_files import InputFiles
from perfnb.tuning.job import Job
from perfnb.tuning.trial_log import TrialLog

_SAVE_EVERY_SECONDS = 1.0
_SAVE_SHARE = 20  # the search runs this many times as long as the last save took, before the next


class Cache:
    """Reads and writes one search's entry. It does nothing until it has been opened."""

    def __init__(self, job: Job, log: TrialLog, files: InputFiles) -> None:
        self._job, self._log, self._files = job, log, files
        self._path: Path | None = None
        self._next_save = time.monotonic() + _SAVE_EVERY_SECONDS

    def open(self, key: str) -> Entry | None:
        self._path = cache_folder() / f"{key}.json"
        try:
            entry = None if self._job.settings.fresh else read_entry(self._path)
            known = {str(each.position): each.labels for each in self._job.configurations}
            if entry and any(known.get(position) != trial.values for position, trial in entry.trials.items()):
                raise FormatError("its trials are not of this space")
            if entry and entry.complete and sum(trial.best for trial in entry.trials.values()) != 1:
                raise FormatError("it names no winner")
            if entry and entry.complete and len(entry.trials) != len(known):
                raise FormatError("some of its trials are missing")
        except FormatError as error:
            self._log.notes.append(f"A damaged cache entry was dropped ({error}).")
            self._job.outside(remove_entry, self._path)
            return None
        if entry and (file := self._files.changed_since(entry.files)):
            self._log.notes.append(
                f"{Path(file).name} has changed since the cached search, so it was run anew."
            )
            return None
        self._files.stamps |= entry.files if entry else {}  # its trials may have read more
        return _with_data_marked(entry) if entry and entry.may_quote_data else entry

    def adopt(self, entry: Entry, anchor: int) -> int:
        """Take over the trials that need not be made again, and return how many they are.

        Their times will keep their ratios to that of the ``anchor``, which is to be timed anew.
        """
        then, count = entry.trials.get(str(anchor)), 0
        for text, trial in entry.trials.items():
            if trial.seconds or (trial.status in ("wrong", "error") and not trial.transient):
                count += 1
                if int(text) not in self._log.trials:
                    kept = replace(trial, best=False, reference=False, tied=trial.tied and entry.complete)
                    self._log.borrow(int(text), kept, anchor, then.seconds if then else None)
        return count

    @property
    def is_open(self) -> bool:
        """Whether the search is being saved, so that a later one can resume it."""
        return self._path is not None

    def is_save_due(self) -> bool:
        return self.is_open and time.monotonic() >= self._next_save

    def save(self, *, complete: bool = False) -> None:
        if self._path is None:
            return
        self._log.align()
        trials = {str(position): trial for position, trial in self._log.trials.items()}
        complete = complete and not any(each.transient for each in trials.values())
        entry = Entry(self._path.stem, complete, trials, may_quote_data=False, files=dict(self._files.stamps))
        self._write(replace(entry, clock=self._log.clock, why_wall=self._log.why_wall))

    def keep(self, entry: Entry) -> None:
        """Store a reused entry unchanged, so that one noisy confirmation does not replace a whole search."""
        self._write(entry)
        self._path = None

    def forget(self) -> None:
        if self._path:
            self._job.outside(remove_entry, self._path)
        self._path = None

    def _write(self, entry: Entry) -> None:
        began = time.monotonic()
        try:
            if self._path:
                self._job.outside(write_entry, self._path, entry)
        except PerfnbError as error:
            cause = str(error).rpartition(": ")[2]
            self._log.notes.append(f"The search was not cached ({cause}); PERFNB_CACHE_DIR sets the folder.")
            self._path = None
        now = time.monotonic()
        self._next_save = now + max(_SAVE_EVERY_SECONDS, _SAVE_SHARE * (now - began))


def _with_data_marked(entry: Entry) -> Entry:
    """An old entry's reasons must not pass into new exports, or into the entry that replaces it."""
    trials = {
        position: replace(trial, reason=live_only(trial.reason, explain(Reason(Kind.NOT_KEPT))))
        if trial.reason and (trial.status != "ok" or trial.failed)
        else trial
        for position, trial in entry.trials.items()
    }
    return replace(entry, trials=trials, may_quote_data=False)
