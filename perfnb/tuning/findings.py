"""The status of a search: whether it has a winner, and how far that can be trusted."""

from collections.abc import Iterator

from perfnb.model.check import Finding, Status
from perfnb.model.errors import PerfnbError
from perfnb.model.exceptions import described
from perfnb.model.reasons import Kind, Reason
from perfnb.model.tuning import NOT_TRIED, Tuning
from perfnb.model.units import counted
from perfnb.render.reasons import explain

_NAME_THEIR_REMEDY = (
    *(Kind.NEEDS_REPEAT, Kind.SEARCH_RAN_ONCE, Kind.REFERENCE_HAS_EFFECT, Kind.PARAMETER_FROZEN),
    *(Kind.REFERENCE_WRITES_LESS, Kind.REFERENCE_OUTVOTED, Kind.REFERENCE_OUTVOTED_BY_SLOWER),
)


def tuning_findings(
    tuning: Tuning,
    error: BaseException | None,
    doubt: Reason | None,
    why_untried: Reason,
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
            has_remedy = doubt is None or doubt.kind in _NAME_THEIR_REMEDY
            hint = "" if has_remedy else ". --compare, --validate or --no-strict may help"
            yield Finding("tuning", "unmeasured", f"no winner is named, because {cause}{hint}")
        return
    name = tuning.name_of(winner)
    if winner.status == "unchecked":
        status: Status = "warn" if no_compare else "inconclusive"
        yield Finding("tuning", status, f"nothing shows that {name} is right: {winner.reason}")
    elif tuning.confirmed:
        yield Finding("tuning", "pass", f"{name} was {tuning.checked_by}")
    if not tuning.confirmed:
        leader = tuning.challenge.name if tuning.challenge else name
        beside = "" if winner.reference and not tuning.challenge else " against the reference"
        interrupted = error is not None and not isinstance(error, Exception)
        cure = (
            "run it again to go on"
            if interrupted
            else "run it again on a quieter machine, or raise --max-time"
        )
        yield Finding("tuning", "inconclusive", f"{leader} leads, but was not confirmed{beside}; {cure}")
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
            f"{wrong:,} of {wrong + right:,} configurations differ from the first ({example.reason}). "
            "If that is no result, name the one that is with --compare; for rounding, set --rtol; "
            "if the first may be wrong, give --reference",
        )
    elif counts.get("error") and right <= 1 and not wrong:
        example = next(trial for trial in tuning.trials if trial.status == "error")
        yield Finding("tuning", "warn", f"no other configuration ran: {example.reason}")
