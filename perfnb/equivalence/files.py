"""Comparing the files that two variants wrote."""

import os
import re
from collections.abc import Callable, Sequence
from itertools import zip_longest

from msgspec.structs import replace

from perfnb.equivalence.equality import compare
from perfnb.equivalence.file_values import Contents, Text, as_in_any_format, as_numbers, contents_of
from perfnb.equivalence.frozen import combined, outputs_of, unchecked
from perfnb.equivalence.numbers import Tolerance
from perfnb.equivalence.printed import NUMBER, likeness, tokens
from perfnb.equivalence.written import Written
from perfnb.model.measurement import Outputs
from perfnb.model.reasons import Kind, Reason, because, quoted
from perfnb.render.reasons import explain


def compare_files(
    old: Sequence[Written], new: Sequence[Written], baseline: str, tolerance: Tolerance
) -> Outputs | None:
    """``None`` if neither wrote one. An equal answer names only the files that were compared."""
    if not (old or new):
        return None
    pairs, dropped, added = _paired(old, new)
    # Where several files have other names, which stands for which is a guess.
    is_guess = len(added) + sum(one.path != other.path for one, other in pairs) > 1
    answers, skipped = [], [*added]
    for one, other in pairs:
        answer = _compare(one, other, tolerance)
        if _partition(one) != _partition(other):
            answers.append(_in_doubt(Reason(Kind.OWN_FILE, baseline, one.name)))
        elif answer.state != "equal" and one.is_log and other.path.endswith(".log"):
            skipped.append(other)
        elif answer.state == "different" and (one.is_log or (is_guess and one.path != other.path)):
            answers.append(_in_doubt(quoted(answer.detail)))
        else:
            answers.append(answer)
    for file in dropped:
        if file.path.endswith(".log"):
            skipped.append(file)
        else:
            answers.append(_in_doubt(Reason(Kind.OWN_FILE, baseline, file.name)))
    if (outputs := combined(answers)).state != "equal":
        return outputs
    remark = explain(Reason(Kind.FILE_LEFT_OUT, skipped[0].name)) if skipped else outputs.remark
    return replace(outputs, remark=remark, compared=tuple(each.detail for each in answers))


def _paired(
    old: Sequence[Written], new: Sequence[Written]
) -> tuple[list[tuple[Written, Written]], list[Written], list[Written]]:
    """By path, then by name, by partition, by name without the suffix, by suffix, and at last in order."""
    pairs, ours, theirs = [], list(old), list(new)
    keys: list[Callable[[Written], object]] = [
        lambda file: file.path,
        lambda file: (_partition(file), file.name),
        lambda file: _partition(file) or file.path,
        lambda file: file.name.partition(".")[0],
        lambda file: os.path.splitext(file.path)[1],
        lambda file: file.is_log,
    ]
    for key in keys:
        waiting: dict[object, list[Written]] = {}
        for file in reversed(theirs):
            waiting.setdefault(key(file), []).append(file)
        unpaired = []
        for file in ours:
            if others := waiting.get(key(file)):
                pairs.append((file, others.pop()))
            else:
                unpaired.append(file)
        ours, theirs = unpaired, sorted(file for files in waiting.values() for file in files)
    return pairs, ours, theirs


def _partition(file: Written) -> tuple[str, ...]:
    """The folders above it that hold a column's value, as ``year=2024`` does."""
    return tuple(folder for folder in os.path.dirname(file.path).split(os.sep) if "=" in folder)


def _compare(old: Written, new: Written, tolerance: Tolerance) -> Outputs:
    title = f"`{old.name}`" if old.name == new.name else f"`{old.name}`/`{new.name}`"
    if old.digest and old.digest == new.digest:
        return Outputs("equal", title)
    if old.data is None or new.data is None:
        return _in_doubt(*filter(None, [old.obstacle or new.obstacle]))
    before, after = contents_of(old.name, old.data), contents_of(new.name, new.data)
    kinds = {type(before.value), type(after.value)}
    if kinds <= {bytes, Text} and before.value == after.value:  # they were only compressed in other ways
        return Outputs("equal", title)
    if kinds == {Text}:
        return _compare_lines(before.value, after.value, new.name, title, tolerance)
    before, after = as_numbers(before), as_numbers(after)
    if any(isinstance(each.value, bytes | Text) for each in (before, after)):
        return _in_doubt(Reason(Kind.FILE_FORMAT_UNKNOWN, title))
    return _compare_values(before, after, new.name, title, tolerance)


def _compare_values(old: Contents, new: Contents, name: str, title: str, tolerance: Tolerance) -> Outputs:
    if old.format == new.format:
        # Whether a whole number is spelt 3 or 3.0 is up to the library that writes the text.
        tolerance = tolerance.ignoring("dtype") if old.format.startswith(".") else tolerance
        return outputs_of(compare(old.value, new.value, name, tolerance), title)
    values = as_in_any_format(old.value, new.value), as_in_any_format(new.value, old.value)
    found = outputs_of(compare(*values, name, tolerance.ignoring("dtype")), title)
    # The format itself may have changed a value, as CSV does to a list.
    return found if found.state != "different" else _in_doubt(quoted(found.detail))


def _compare_lines(old: str, new: str, name: str, title: str, tolerance: Tolerance) -> Outputs:
    """Numbers may differ by rounding. Other spacing or punctuation alone leaves the answer open."""
    doubt = None
    for number, (one, other) in enumerate(zip_longest(old.splitlines(), new.splitlines(), fillvalue=""), 1):
        if one != other:
            reason = Reason(Kind.FILE_LINE_DIFFERS, name, amount=number)
            if (
                likeness(tokens(one, with_durations=True), tokens(other, with_durations=True), tolerance)
                != "same"
            ):
                return Outputs("different", explain(reason), reason.kind.value)
            if re.sub(NUMBER, "0", one) != re.sub(NUMBER, "0", other):
                doubt = doubt or reason
    return _in_doubt(doubt) if doubt else Outputs("equal", title)


def _in_doubt(*causes: Reason) -> Outputs:
    return unchecked(because(Kind.FILES_UNCHECKED, *causes))
