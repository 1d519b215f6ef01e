"""Comparing all the frozen results of two runs."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from perfnb.equivalence.equality import Found, compare
from perfnb.equivalence.numbers import Tolerance
from perfnb.model.difference import Aspect, DifferenceKind
from perfnb.model.measurement import Outputs
from perfnb.model.options import Options
from perfnb.model.reasons import Kind, Reason
from perfnb.render.differences import describe, describe_example
from perfnb.render.reasons import explain

VALUE = "result"

_UNSET = "<not set>"


class Result(NamedTuple):
    label: str
    is_set: bool
    frozen: Any
    is_value: bool = False
    """Whether it is the code's last value, and not a variable."""
    ignore: tuple[Aspect, ...] = ()
    """What does not count in this result, besides what the user ignores."""


def compare_frozen(old: list[Result], new: list[Result], options: Options) -> Outputs:
    tolerance, answers = Tolerance.of(options), []
    for before, after in zip(old, new, strict=True):
        if not (before.is_set or after.is_set):
            if options.compare:
                return unchecked(Reason(Kind.NAME_NOT_SET, before.label))
            continue
        one, other = (side.frozen if side.is_set else _UNSET for side in (before, after))
        title = "the results" if before.is_value else f"`{before.label}`"
        found = compare(one, other, before.label, tolerance.ignoring(*before.ignore))
        answers.append(outputs_of(found, title))
    return combined(answers) if answers else unchecked(Reason(Kind.NO_SHARED_RESULT))


def outputs_of(found: Found, title: str) -> Outputs:
    """The answer for one result. ``title`` names it if it is equal."""
    if found.difference:
        return Outputs("different", describe(found.difference), found.difference.kind.value)
    if found.unknown:
        return unchecked(found.unknown)
    return Outputs("equal", title, remark=describe_example(found.remark) if found.remark else "")


def combined(answers: Sequence[Outputs]) -> Outputs:
    """Combine several results' outcomes into the worst. A wrong value outranks what --ignore would accept."""
    for state in ("different", "unchecked"):
        if found := [answer for answer in answers if answer.state == state]:
            return min(found, key=lambda answer: answer.kind == DifferenceKind.ASPECTS)
    remark = next((answer.remark for answer in answers if answer.remark), "")
    return Outputs("equal", ", ".join(answer.detail for answer in answers), remark=remark)


def unchecked(reason: Reason) -> Outputs:
    return Outputs("unchecked", explain(reason), reason.kind.value)
