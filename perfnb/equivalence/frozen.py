"""Comparing all the frozen results of two runs."""

from typing import Any, NamedTuple

from perfnb.equivalence.equality import Comparer
from perfnb.equivalence.numbers import Tolerance
from perfnb.model.measurement import Outputs
from perfnb.model.options import Options
from perfnb.model.reasons import Kind, Reason, quoted
from perfnb.render.reasons import explain

VALUE = "result"

_UNSET = "<not set>"


class Result(NamedTuple):
    label: str
    is_set: bool
    frozen: Any
    is_value: bool = False
    """Whether it is the code's last value, and no variable."""


def compare_frozen(old: list[Result], new: list[Result], options: Options) -> Outputs:
    comparer, labels = Comparer(Tolerance(options.rtol, options.atol)), []
    for before, after in zip(old, new, strict=True):
        if not (before.is_set or after.is_set):
            if options.compare:
                return unchecked(Reason(Kind.NAME_NOT_SET, before.label))
            continue
        labels.append("the results" if before.is_value else f"`{before.label}`")
        one, other = (side.frozen if side.is_set else _UNSET for side in (before, after))
        if found := comparer.difference(one, other, before.label):
            return Outputs("different", found)
    if comparer.unknown:
        return unchecked(quoted(comparer.unknown))
    return Outputs("equal", ", ".join(labels)) if labels else unchecked(Reason(Kind.NO_SHARED_RESULT))


def unchecked(reason: Reason) -> Outputs:
    return Outputs("unchecked", explain(reason), reason.kind.value)
