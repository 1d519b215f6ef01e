"""Combining the comparisons of two variants' individual results into one verdict."""

from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from perfnb.equivalence.frozen import combined, unchecked
from perfnb.equivalence.printed import TextComparison
from perfnb.equivalence.selection import Pair, Selection
from perfnb.model.difference import DifferenceKind
from perfnb.model.measurement import Outputs
from perfnb.model.reasons import Kind, Reason, because
from perfnb.render.reasons import explain
from perfnb.sandbox.workload import Workload

_TEXT = "printed text"
_MAX_NAMED_FILES = 2
_DOUBTS = {
    "whole": Kind.ONLY_PREVIEWS_AGREE,
    "source": Kind.ONLY_SUMMARIES_AGREE,
    "terms": Kind.ONLY_SUMMARIES_AGREE,
    "leftover": Kind.OWN_ANSWERS_DIFFER,
}


def conclude(
    selection: Selection,
    answers: Sequence[Outputs],
    text: TextComparison | None,
    files: Outputs | None,
    variants: Sequence[Workload],
) -> Outputs:
    """``answers`` has an item for each of the selection's pairs, and ``files`` is for what was written."""
    pairs = _with_explained_text(list(zip(selection.pairs, answers, strict=True)))
    compared = [(pair, answer) for pair, answer in pairs if _counts(pair, answer)]
    if wrong := [
        answer for pair, answer in compared if answer.state == "different" and pair.role == "answer"
    ]:
        return combined(wrong)
    if files and files.state == "different":
        return files
    written = files.compared if files else ()
    is_telling = (selection.is_telling and bool(compared)) or bool(written)
    if text and text.likeness == "other numbers" and not (is_telling or text.may_hold_timings):
        return Outputs("different", explain(Reason(Kind.PRINTS_OTHER_NUMBERS)))
    if unknown := next((answer for _, answer in compared if answer.state == "unchecked"), None):
        return unknown
    for pair, answer in compared:
        if answer.state == "different":
            return unchecked(Reason(_DOUBTS[pair.role], _name(pair, variants), answer.detail))
    if doubt := next(_doubts(selection._replace(is_telling=is_telling), text, variants), None):
        return unchecked(doubt)
    if files and files.state == "unchecked":
        return files
    names = [_name(pair, variants) for pair, _ in compared] + [_TEXT] * bool(text and text.likeness == "same")
    names += written if len(written) <= _MAX_NAMED_FILES else [f"{len(written):,} files"]
    if not names:
        return unchecked(Reason(Kind.NO_SHARED_RESULT))
    names = list(dict.fromkeys(names))
    outputs = combined([*(answer for _, answer in compared), *filter(None, [files])])
    return replace(outputs, detail=", ".join(names), compared=tuple(names))


def _with_explained_text(pairs: list[tuple[Pair, Outputs]]) -> list[tuple[Pair, Outputs]]:
    """Abridged text is equal after all, where the same code makes it from values that are."""
    equal = {pair.old for pair, answer in pairs if answer.state == "equal" and pair.old == pair.new}
    return [
        (pair, Outputs("equal", pair.labels[1]))
        if answer.kind == Kind.TEXT_ABRIDGED and pair.made_from is not None and pair.made_from <= equal
        else (pair, answer)
        for pair, answer in pairs
    ]


def _counts(pair: Pair, answer: Outputs) -> bool:
    """A step on the way may rightly be lazy, or be another kind of thing. A sum may have more terms."""
    if pair.role == "terms":
        if answer.kind == DifferenceKind.STRUCTURE:
            return pair.has_axes
        return answer.kind in (DifferenceKind.NUMBERS, DifferenceKind.VALUES, DifferenceKind.ASPECTS)
    if pair.role == "source":
        return answer.state == "different" and answer.kind != DifferenceKind.TYPES
    return answer.kind != Kind.NO_SHARED_RESULT


def _doubts(
    selection: Selection, text: TextComparison | None, variants: Sequence[Workload]
) -> Iterator[Reason]:
    is_telling = selection.is_telling
    if text and text.likeness == "same":
        is_telling = True
    elif text and text.likeness == "same in part":
        yield from () if is_telling else [Reason(Kind.PRINTS_ABRIDGED)]
    elif text and (not is_telling or (text.likeness == "other numbers" and not text.may_hold_timings)):
        yield Reason(Kind.PRINTS_OTHER_TEXT)
    is_incidental = all(selection.leftovers) or (any(selection.leftovers) and not is_telling)
    if selection.pairs and (is_incidental or any(map(str.isidentifier, selection.leftovers[0]))):
        sides = zip(variants, selection.leftovers, strict=True)
        own = (Reason(Kind.OWN_ANSWER, each.name, labels[-1]) for each, labels in sides if labels)
        yield because(Kind.OWN_ANSWERS_UNCOMPARED, *own)


def _name(pair: Pair, variants: Sequence[Workload]) -> str:
    old, new = pair.labels
    if not old:
        return "last values" if variants[0].scopes else "results"
    if pair.is_printed and not old.isidentifier():
        return "printed values"
    return f"`{old}`" if old == new else f"`{old}`/`{new}`"
