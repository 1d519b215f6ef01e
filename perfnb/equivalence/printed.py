"""Comparing the text that two runs printed, where numbers may differ by rounding."""

import math
import re
from collections.abc import Sequence
from decimal import Decimal
from typing import Literal, NamedTuple

from perfnb.equivalence.clocks import CLOCKS
from perfnb.equivalence.code import Code
from perfnb.equivalence.numbers import Tolerance
from perfnb.model.options import Options
from perfnb.sandbox.bytecode import mentions
from perfnb.sandbox.reached_code import ReachedCode

NUMBER = r"[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d{1,3})?"
_TOKEN = re.compile(rf"({NUMBER})|([^\W\d]\w*)")
_DURATION = re.compile(r"\d ?(?:[mµμun]?s|secs?|seconds?|min|it/s)\b")
_ELLIPSIS = re.compile(r"(?<!\S)(?:\.\.\.|…),?[ ]|^\s*\.\.\.,?$", re.MULTILINE)
"""Where NumPy, pandas, polars or PyTorch has left out the middle of what it prints."""
_RTOL = 1e-9

Token = Decimal | str
Likeness = Literal["same", "same in part", "other numbers", "other text"]


class TextComparison(NamedTuple):
    likeness: Likeness
    may_hold_timings: bool
    """Whether the code can read a clock."""


def compare_text(
    texts: Sequence[str | None], codes: Sequence[Code], reached: ReachedCode, options: Options
) -> TextComparison | None:
    """Compare what two runs printed.

    ``None`` if that is only literals such as "done", or values that were kept.
    """
    if all(code.shown.printed for code in codes) or not any(texts):
        return None
    names = reached.attributes.union(*(mentions(code).loads for code in reached.codes))
    # Code that spells a unit and reads no clock prints its data, such as the latencies in a log.
    are_data = not CLOCKS & names and any(_DURATION.match("0" + text) for text in reached.strings)
    old, new = (tokens(text or "", with_durations=are_data) for text in texts)
    literals = reached.strings.difference(*(code.verdicts() for code in codes))
    if {*old, *new} <= {word for word in tokens("\n".join(literals)) if isinstance(word, str)}:
        return None
    found = likeness(old, new, Tolerance.of(options))
    is_abridged = found == "same" and any(_ELLIPSIS.search(text or "") for text in texts)
    return TextComparison("same in part" if is_abridged else found, bool(CLOCKS & names))


def tokens(text: str, *, with_durations: bool = False) -> list[Token]:
    """Its words and numbers, without the lines that give a duration or are redrawn, as progress bars are."""
    lines = [line for line in text.split("\n") if "\r" not in line[:-1]]
    lines = lines if with_durations else [line for line in lines if not _DURATION.search(line)]
    return [Decimal(number) if number else word for line in lines for number, word in _TOKEN.findall(line)]


def likeness(old: list[Token], new: list[Token], tolerance: Tolerance) -> Likeness:
    if len(old) != len(new):
        return "other text"
    unequal = [(one, other) for one, other in zip(old, new, strict=True) if one != other]
    numbers = [(one, other) for one, other in unequal if type(one) is Decimal and type(other) is Decimal]
    if len(numbers) < len(unequal):
        return "other text"
    return "same" if all(_agree(one, other, tolerance) for one, other in numbers) else "other numbers"


def _agree(one: Decimal, other: Decimal, tolerance: Tolerance) -> bool:
    is_whole = one == one.to_integral_value() and other == other.to_integral_value()
    rtol = tolerance.rtol if tolerance.rtol is not None else 0.0 if is_whole else _RTOL
    atol = tolerance.atol or 0.0
    return bool(rtol or atol) and math.isclose(one, other, rel_tol=rtol, abs_tol=atol)
