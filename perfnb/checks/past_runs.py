"""What a named cell did, so that a later --vs can tell whether it still does the same."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import NamedTuple

from perfnb.equivalence.results import RealRun, Results
from perfnb.model.reasons import Kind, Reason
from perfnb.poisoning.digests import digest

_MAX_BYTES = 2**26
_LAST_VALUE = ""


class PastRun(NamedTuple):
    """What a named cell did when it ran. It holds none of the user's data."""

    changed: frozenset[str]
    """The inputs that it changed in place."""
    digests: Mapping[str, int | None]
    """The checksums of its results, by name."""


def past_run(results: Results, run: RealRun) -> PastRun:
    """Summarise a run for a later --vs. Call it in the process that holds the run."""
    if results.lost:
        return PastRun(frozenset(), {})
    roots, with_value = results.own_results(run, ())
    with results.state_of(run):
        values = {root.label: root.get() for root in roots} | ({_LAST_VALUE: run.value} if with_value else {})
        digests = {label: digest(value, max_bytes=_MAX_BYTES) for label, value in values.items()}
    return PastRun(frozenset(root.label for root in results.changed_inputs(run)), digests)


def drift(results: Results, then: PastRun) -> Iterator[Reason]:
    """The first of the baseline's results that is not what it was."""
    baseline = results.runs[0]
    for label, now in results.call(baseline, past_run).digests.items():
        if None not in (now, old := then.digests.get(label)) and now != old:
            yield Reason(
                Kind.BASELINE_GIVES_OTHER, baseline.workload.name, f"`{label}`" if label else "last value"
            )
            return
