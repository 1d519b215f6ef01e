"""Keeping a large search's evidence small enough to save in a notebook."""

from itertools import accumulate, takewhile

import msgspec
from msgspec.structs import replace

from perfnb.model.check import Check, Evidence

_NOTEBOOK_TRIAL_BYTES = 12_000


def with_fewer_trials(evidence: Evidence) -> Evidence:
    """Only the most telling trials that fit. The counts cover them all."""
    room = _NOTEBOOK_TRIAL_BYTES // max(1, sum(bool(check.measurement.tuning) for check in evidence.checks))
    return replace(evidence, checks=tuple(_abridged(check, room) for check in evidence.checks))


def _abridged(check: Check, max_bytes: int) -> Check:
    tuning = check.measurement.tuning
    if tuning is None:
        return check
    ranked = tuning.ranked()
    sizes = accumulate(len(msgspec.json.encode(trial)) for trial in ranked)
    count = max(2, sum(1 for _ in takewhile(lambda size: size <= max_bytes, sizes)))
    kept = set(map(id, ranked[:count]))
    trials = tuple(trial for trial in tuning.trials if id(trial) in kept)
    tuning = replace(tuning, trials=trials, omitted=tuning.omitted + len(tuning.trials) - len(trials))
    return replace(check, measurement=replace(check.measurement, tuning=tuning))
