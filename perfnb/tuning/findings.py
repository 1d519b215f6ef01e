"""The status of a search: whether it has a winner, and how far that can be trusted."""

from collections.abc import Iterator

from perfnb.model.check import Finding, Status
from perfnb.model.errors import PerfnbError
from perfnb.model.exceptions import described
from perfnb.model.reasons import Kind, Reason
from perfnb.model.tuning import NOT_TRIED, Tuning
from perfnb.model.units import counted
from perfnb.render.reasons import explain

_UNCHECKED = "--no-strict names a winner without checking its results"
_OTHER_CHECK = f"Choose what to compare with --compare NAME, or check it with --validate. {_UNCHECKED}"
_REMEDIES = {
    Kind.NOTHING_TO_COMPARE: f"End the code with its result, or check that with --validate. {_UNCHECKED}",
    Kind.REFERENCE_VARIES: f"Allow for rounding with --rtol. {_OTHER_CHECK}",
    Kind.VALIDATOR_ACCEPTS_ANYTHING: f"Make it test the result. {_UNCHECKED}",
    Kind.OUTPUT_NOT_RESTORED: _UNCHECKED,
    **dict.fromkeys((Kind.OUTPUT_OVER_READ_LIMIT, Kind.RESULTS_OVER_READ_LIMIT), "Raise --read-limit"),
    **dict.fromkeys((Kind.RESULTS_UNREADABLE, Kind.COMPARISON_RAISED, Kind.QUOTED), _OTHER_CHECK),
    Kind.REFERENCE_NOT_COPIED: "Give --validate a function of the result alone",
}
"""For the reasons whose own words do not say what to do."""


def tuning_findings(
    tuning: Tuning,
    error: BaseException | None,
    doubt: Reason | None,
    why_untried: Reason,
    how_to_confirm: str,
    *,
    no_compare: bool,
) -> Iterator[Finding]:
    counts, winner = tuning.counts, next((trial for trial in tuning.trials if trial.best), None)
    if winner is None:
        if isinstance(error, Exception):
            cause = error.for_record if isinstance(error, PerfnbError) else described(error)
            yield Finding("tuning", "fail", tuning.doubt or cause)
        else:
            cause = tuning.doubt or "no configuration had been timed"
            remedy = f". {_REMEDIES[doubt.kind]}" if doubt and doubt.kind in _REMEDIES else ""
            yield Finding("tuning", "unmeasured", f"there is no winner: {cause}{remedy}")
        return
    name = tuning.name_of(winner)
    if winner.status == "unchecked":
        status: Status = "warn" if no_compare else "inconclusive"
        yield Finding("tuning", status, f"the results of {name} are unchecked: {winner.reason}")
    elif tuning.confirmed:
        yield Finding("tuning", "pass", f"{name} was {tuning.checked_by}")
    if not tuning.confirmed:
        leader = tuning.challenge.name if tuning.challenge else name
        beside = "" if winner.reference and not tuning.challenge else " against the reference"
        yield Finding(
            "tuning", "inconclusive", f"{leader} leads, but was not confirmed{beside}. {how_to_confirm}"
        )
    if counts.get(NOT_TRIED):
        cause = explain(why_untried)
        yield Finding(
            "tuning", "warn", f"{counted(counts[NOT_TRIED], 'configuration')} not tried, because {cause}"
        )
    wrong, right = counts.get("wrong", 0), counts.get("ok", 0)
    disputed = next(filter(tuning.only_differs, tuning.trials), None)
    if disputed or (wrong >= max(1, right) and tuning.trusts_first):
        example = disputed or next(trial for trial in tuning.trials if trial.status == "wrong")
        yield Finding(
            "tuning",
            "warn",
            f"{wrong:,} of {wrong + right:,} configurations gave other results than the first "
            f"({example.reason}). Allow for rounding with --rtol, choose what to compare with "
            "--compare NAME, or name the right configuration with --reference",
        )
    elif counts.get("error") and right <= 1 and not wrong:
        example = next(trial for trial in tuning.trials if trial.status == "error")
        yield Finding("tuning", "warn", f"every other configuration failed: {example.reason}")
