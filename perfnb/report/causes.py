"""Merging the findings that share a cause, so that a report states each cause once.

One loop that opens too many files breaks two budgets and six of a golden trace's counts. The evidence and
``Report.findings`` keep a record for each.
"""

import math
from collections.abc import Iterable, Iterator

from msgspec.structs import replace

from perfnb.model.check import STATUSES, Check, Finding, Status
from perfnb.model.measurement import Source
from perfnb.model.metrics import METRICS, collector_of, dimension_of, syscall_of
from perfnb.model.units import format_quantity
from perfnb.render.wording import ratio_text

_BREAK = "\n    "
_COUNTS = ("syscalls", "gpu", "memory")
_WITH_A_FILE = ("close", "fstat", "ioctl", "lseek", "newfstatat")
_UNDECIDED = ("inconclusive", "unmeasured")
_LEADS = ("outputs", "budget", "assertion", "against", "golden", "expect")
"""Of findings with one status, the earliest kind here is stated in full."""
_CLAIMS = {"expect faster": "time", "expect not-slower": "time", "expect less-memory": "memory"}
_VERBS: dict[Status, str] = {
    "fail": "This also fails",
    "warn": "This also gives a warning for",
    "inconclusive": "This also leaves undecided",
    "unmeasured": "This also leaves unmeasured",
}


def by_cause(check: Check, findings: Iterable[Finding] | None = None) -> list[Finding]:
    """One finding for each cause among those that did not pass, the worst first.

    Each has the rule and status of its gravest member. Further lines of its message tell of the others.
    """
    problems = [each for each in (check.findings if findings is None else findings) if each.status != "pass"]
    groups: list[list[Finding]] = []
    for finding in sorted(problems, key=_rank):
        related = (group for group in groups if any(_share_cause(check, each, finding) for each in group))
        if group := next(related, None):
            group.append(finding)
        else:
            groups.append([finding])
    return [_merged(check, *group) for group in groups]


def paragraphs(finding: Finding) -> list[str]:
    """Its own message, and then what it says of the findings that were merged into it."""
    return finding.message.split(_BREAK)


def _rank(finding: Finding) -> tuple[int, int, bool, float]:
    kind, _, metric = finding.rule.partition(" ")
    growth = 0.0 if finding.before is None else (finding.observed or 0) - finding.before
    # A file's reads and writes say more than the calls that come with opening it.
    is_incidental = finding.before is not None and syscall_of(metric) in _WITH_A_FILE
    return (
        -STATUSES.index(finding.status),
        _LEADS.index(kind) if kind in _LEADS else len(_LEADS),
        is_incidental,
        -growth,
    )


def _kind(finding: Finding) -> str:
    return finding.rule.partition(" ")[0]


def _metric(check: Check, finding: Finding) -> str:
    """The metric that a budget, a claim or a stored figure limits. Empty for any other finding."""
    kind, _, rest = finding.rule.partition(" ")
    if kind == "budget":
        return next((each.metric for each in check.measurement.options.budgets if each.text == rest), "")
    if kind in ("golden", "against") and (rest in METRICS or syscall_of(rest)):
        return rest
    return _CLAIMS.get(finding.rule, "")


def _share_cause(check: Check, first: Finding, later: Finding) -> bool:
    subjects = [collector_of(_metric(check, each)) for each in (first, later)]
    if first.status == later.status == "unmeasured" and subjects[0] in check.measurement.unmeasured:
        return subjects[0] == subjects[1]
    if first.variant != later.variant:
        is_same = (first.rule, first.status, first.message) == (later.rule, later.status, later.message)
        return is_same and first.status in _UNDECIDED
    if first.size != later.size:
        return False
    if first.rule == "outputs":  # no claim holds with a wrong result
        return first.status == "fail" and later.rule in _CLAIMS
    if first.status in _UNDECIDED or later.status in _UNDECIDED:
        return first.status == later.status and subjects[0] == subjects[1] == "time"
    if later.rule == "golden time" and later.status == "warn":  # more work takes longer
        return subjects[0] in (*_COUNTS, "time")
    if subjects[0] and subjects[1] and subjects[0] != subjects[1]:
        return False
    if not all(subjects):  # a rule or an assertion, of which only the line is known
        return any(subjects) and _in_one_statement(check, first, later)
    return (
        subjects[0] in ("time", "memory")
        or "syscalls" in (_metric(check, first), _metric(check, later))
        or _metric(check, first) == _metric(check, later)
        or _in_one_statement(check, first, later)
        or _grew_alike(first, later)
    )


def _grew_alike(one: Finding, other: Finding) -> bool:
    if not (one.before and one.observed and other.before and other.observed):
        return False
    return math.isclose(one.observed / one.before, other.observed / other.before, rel_tol=0.05)


def _in_one_statement(check: Check, one: Finding, other: Finding) -> bool:
    if one.line is None or other.line is None:
        return False
    source = next((each.source for each in check.measurement.variants if each.name == one.variant), None)
    return _statement_start(source, one.line) == _statement_start(source, other.line)


def _statement_start(source: Source | None, line: int) -> int:
    """The first line of the outermost statement, such as a loop, that holds ``line``."""
    if source is None or source.line(line) is None:
        return line
    above = source.text.split("\n")[: line - source.first_line + 1]
    starts = [number for number, code in enumerate(above, source.first_line) if code[:1] not in " \t#"]
    return max(starts, default=line)


def _merged(check: Check, lead: Finding, *others: Finding) -> Finding:
    variants = list(dict.fromkeys(each.variant for each in (lead, *others)))
    is_shared = len(variants) > 1
    # A rule's message has the fix, so it is kept whole.
    whole = [each for each in others if not _metric(check, each) and each.rule != lead.rule]
    brief = [each for each in others if each not in whole and each.rule != lead.rule]
    lines = [lead.message, *(f"{each.rule}: {each.message}" for each in whole)]
    for status in dict.fromkeys(each.status for each in brief):
        members = [each for each in brief if each.status == status]
        lines.append(f"{_VERBS[status]} {'; '.join(dict.fromkeys(_briefly(check, lead, members)))}")
    variant = ", ".join(filter(None, variants)) if is_shared else lead.variant
    return replace(lead, message=f".{_BREAK}".join(lines), variant=variant)


def _briefly(check: Check, lead: Finding, findings: list[Finding]) -> Iterator[str]:
    """Each one's rule and figure. A baseline's counts of syscalls go into one list."""
    counts = [each for each in findings if _kind(each) != "budget" and syscall_of(_metric(check, each))]
    for finding in findings:
        if finding not in counts:
            figure = "" if lead.rule == "outputs" else _figure(check, finding)
            yield f"{finding.rule} ({figure})" if figure else finding.rule
    if counts:
        listed = (f"{syscall_of(_metric(check, each))} {_figure(check, each)}" for each in counts)
        yield f"{_kind(counts[0])} syscalls ({', '.join(listed)})"


def _figure(check: Check, finding: Finding) -> str:
    if finding.observed is None:
        return ""
    if finding.rule in (*_CLAIMS, "against time"):
        return f"{ratio_text(finding.observed)}× the baseline's"
    metric = _metric(check, finding)
    figure = check.figures.get(finding.variant or "", {}).get(metric)
    values = (each for each in (finding.before, finding.observed) if each is not None)
    *before, now = (format_quantity(each, dimension_of(metric)) for each in values)
    return " → ".join((*before, "≥ " * bool(figure and figure.basis == "lower bound") + now))
