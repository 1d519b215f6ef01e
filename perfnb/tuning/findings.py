"""The status of a search: whether it has a winner, and how far that can be trusted."""

from collections.abc import Iterator

from perfnb.model.check import Finding
from perfnb.model.tuning import NOT_TRIED, Tuning
from perfnb.model.units import counted


def tuning_findings(tuning: Tuning, error: BaseException | None, *, vouched: bool) -> Iterator[Finding]:
    """``vouched``: the user said what is right, and it is not merely what the first configuration gives."""
    counts, winner = tuning.counts, next((trial for trial in tuning.trials if trial.best), None)
    if winner is None:
        if isinstance(error, Exception):
            yield Finding("tuning", "fail", str(error) if tuning.doubt is None else tuning.doubt)
        else:
            cause = tuning.doubt or "no configuration had been timed"
            lifted = cause.endswith(("anyway", "--validate")) or tuning.doubt is None
            hint = "" if lifted else ". --compare, --validate or --no-strict may help"
            yield Finding("tuning", "unmeasured", f"no winner is named, because {cause}{hint}")
        return
    name = tuning.name_of(winner)
    if winner.status == "unchecked":
        yield Finding("tuning", "warn", f"nothing shows that {name} is right: {winner.reason}")
    elif tuning.confirmed:
        yield Finding("tuning", "pass", f"{name} was {tuning.checked_by}")
    if not tuning.confirmed:
        leader = tuning.challenge.name if tuning.challenge else name
        against = "" if winner.reference and not tuning.challenge else " against the reference"
        interrupted = error is not None and not isinstance(error, Exception)
        cure = (
            "run it again to go on"
            if interrupted
            else "run it again on a quieter machine, or raise --max-time"
        )
        yield Finding("tuning", "inconclusive", f"{leader} leads, but was not confirmed{against}; {cure}")
    if untried := next((trial for trial in tuning.trials if not trial.tried), None):
        cause = untried.reason.removeprefix(f"{NOT_TRIED}: ")
        yield Finding(
            "tuning", "warn", f"{counted(counts[NOT_TRIED], 'configuration')} not tried, because {cause}"
        )
    wrong, right = counts.get("wrong", 0), counts.get("ok", 0)
    if wrong >= max(1, right) and not vouched:
        example = next(trial for trial in tuning.trials if trial.status == "wrong")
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
