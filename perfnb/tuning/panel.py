"""What the card says of a tuning run."""

from perfnb.model.check import Check
from perfnb.model.tuning import NOT_TRIED, Trial, Tuning
from perfnb.model.units import counted, format_number, format_percent, format_seconds
from perfnb.render.panel import Panel
from perfnb.render.table import Table, numbers, words
from perfnb.tuning.pictures import tuning_pictures

_MAX_TIES = 5
_DIFFERS = "differs from the first"
_TALLIED = ("ok", "wrong", "error", "unchecked", NOT_TRIED)


def tuning_panel(check: Check) -> Panel | None:
    tuning = check.measurement.tuning
    if tuning is None:
        return None
    margin = check.measurement.options.margin
    return Panel(
        headline=_headline(tuning, margin),
        tables=[_table(tuning)],
        pictures=tuning_pictures(tuning),
        notes=_notes(tuning),
        method=_method(tuning),
        hides_variants=tuning.best is None,
    )


def _headline(tuning: Tuning, margin: float) -> str:
    winner = next((trial for trial in tuning.trials if trial.best), None)
    reference = next((trial for trial in tuning.trials if trial.reference), None)
    total = sum(count for status, count in tuning.counts.items() if status != "tied")
    if winner is None:
        return f"No winner among {counted(total, 'configuration')}"
    name, challenge, tried = tuning.name_of(winner), tuning.challenge, total - tuning.counts.get(NOT_TRIED, 0)
    # One that is wrong, or that failed, was never timed, and may well be faster.
    passed = tuning.counts.get("ok", 0) + tuning.counts.get("unchecked", 0) * (winner.status == "unchecked")
    candidates = f"{tried:,}" if passed >= tried else f"the {passed:,} that passed, of {tried:,} tried"
    if tuning.untimed:
        passed -= tuning.untimed
        candidates = f"the {passed:,} that {'was' if passed == 1 else 'were'} timed, of {tried:,} tried"
    results = "results unchecked" if winner.status == "unchecked" else "results checked"
    if winner is reference and passed == 1 and not tuning.untimed:
        sentence = f"Keep {name}: it is the only one {f'of {tried:,} that passed' if tried > 1 else 'tried'}"
    elif winner is reference and challenge and not tuning.confirmed:
        sentence = f"Keep {name} for now: {challenge.name} leads, but is not confirmed"
    elif winner is reference and challenge:
        sentence = (
            f"Keep {name}: none was shown to be over {format_percent(margin)} faster, among {candidates}"
        )
    elif winner is reference and tuning.confirmed and tuning.counts.get("tied"):
        sentence = f"Keep {name}: none was shown to be faster, among {candidates}"
    elif winner is reference:
        sentence = (
            f"Keep {name}: it {'is the fastest of' if tuning.confirmed else 'leads among'} {candidates}"
        )
    elif reference and challenge and challenge.low and challenge.high and tuning.confirmed:
        sentence = (
            f"{name} is the best of {candidates}: {format_number(1 / challenge.ratio)}× faster than "
            f"{tuning.name_of(reference)}, 99% interval {format_number(1 / challenge.high)} to "
            f"{format_number(1 / challenge.low)}"
        )
    else:
        sentence = f"{name} leads among {candidates}, but is not confirmed"
    return f"{sentence}{', by kernel time' * bool(tuning.clock)}; {results}"


def _table(tuning: Tuning) -> Table:
    ranked = tuning.ranked()
    base = next((trial.seconds for trial in ranked if trial.reference), None)
    rows = [
        (
            *map(str, trial.values),
            _DIFFERS if tuning.only_differs(trial) else trial.status,
            format_seconds(trial.seconds) if trial.seconds else "",
            f"{format_seconds(trial.low)} to {format_seconds(trial.high)}"
            if trial.low and trial.high
            else "",
            f"{format_number(trial.seconds / base)}×" if trial.seconds and base else "",
            f"{trial.samples:,}" if trial.samples else "",
            _remark(trial, tuning),
        )
        for trial in ranked
    ]
    is_disputed = any(map(tuning.only_differs, tuning.trials))
    shown = {word: "unlike the first" if is_disputed and word == "wrong" else word for word in _TALLIED}
    tally = ", ".join(
        counted(count, word) if word == "error" else f"{count:,} {shown[word]}"
        for word in _TALLIED
        if (count := tuning.counts.get(word))
    )
    omitted = f" A notebook keeps only {len(rows):,} of them; report.save() keeps all." * bool(tuning.omitted)
    figures = numbers(
        "kernel time" if tuning.clock else "time", "99% interval", "of the reference", "samples"
    )
    columns = (*words(*tuning.parameters, "status"), *figures, *words("remark"))
    used = [index for index in range(len(columns)) if any(row[index] for row in rows)]
    cells = [[row[index] for index in used] for row in rows]
    return Table("Trials", [columns[index] for index in used], cells, f"{tally}.{omitted}")


def _remark(trial: Trial, tuning: Tuning) -> str:
    roles = (("best", trial.best), ("reference", trial.reference), ("tied", trial.tied))
    reason = "" if trial.reason == tuning.doubt else trial.reason  # the finding says it once
    if trial.status == "ok" and not trial.seconds:
        reason = reason or "not timed"
    return "; ".join(filter(None, (", ".join(role for role, has in roles if has), reason)))


def _notes(tuning: Tuning) -> list[str]:
    notes = []
    if tuning.clock and tuning.best is not None:
        notes.append(f"Ranked by kernel time, from {tuning.clock}. That leaves out the launch overhead.")
    elif tuning.why_wall and tuning.best is not None:
        notes.append(f"Ranked by the wall clock, since {tuning.why_wall}.")
    if ties := [tuning.name_of(trial) for trial in tuning.ranked() if trial.tied][:_MAX_TIES]:
        more = tuning.counts.get("tied", 0) - len(ties)
        notes.append(f"Tied with the winner: {'; '.join(ties)}{f'; and {more:,} more' * (more > 0)}.")
    if tuning.sampled:
        size = f"{tuning.size:,.0f}" if tuning.size < 1e15 else f"{tuning.size:.1e}"
        notes.append(f"These are a random sample of a space of {size}; --max-configs and --seed change it.")
    return notes


def _method(tuning: Tuning) -> list[str]:
    if tuning.best is None:
        return []
    method = [
        f"Before it was timed, each configuration ran on fresh inputs and was {tuning.checked_by}."
        if tuning.checked_by and not tuning.doubt
        else "The configurations were timed without a check of their results.",
        f"The search took {format_seconds(tuning.seconds)}. It timed the configurations in shuffled rounds, "
        "and kept dropping the slower half. Those dropped early have few samples, so their times are rough. "
        "All times are corrected for changes in the machine's speed during the search.",
    ]
    if challenge := tuning.challenge:
        method.append(
            f"On {counted(challenge.pairs, 'fresh pair')}, {challenge.name} took "
            f"{format_number(challenge.ratio)}× the time of the reference."
        )
    return method
