"""Choosing what to compare between two variants, so that each one's own answer is part of it."""

from __future__ import annotations

import ast
from collections.abc import Collection, Iterator, Sequence
from typing import Literal, NamedTuple

from perfnb.equivalence.code import LAST_VALUE, Code, Source, label_of
from perfnb.equivalence.shown import Preview, Shown
from perfnb.model.difference import Aspect


class Pair(NamedTuple):
    """One of the baseline's values, and its counterpart in the other variant."""

    old: Source
    new: Source
    labels: tuple[str, str]
    """Each one's name or code. The last value has none."""
    role: Literal["answer", "whole", "source", "terms", "leftover"] = "answer"
    """What the pair is to the variants.

    Only a differing answer proves a rewrite wrong; others leave it unchecked.
    """
    is_printed: bool = False
    has_axes: bool = False
    """Whether another shape suggests a wrong axis, and not just a sum that is split up in another way."""
    made_from: frozenset[str] | None = None
    """If the same expression gives it in both, the variants' own names that this reads."""

    @property
    def ignore(self) -> tuple[Aspect, ...]:
        """The differences to ignore in this pair.

        The terms of a sum may legitimately be stored another way.
        """
        return ("index", "dtype") if self.role == "terms" else ()


class Selection(NamedTuple):
    pairs: list[Pair]
    is_telling: bool
    """Whether the pairs prove something: more than an input's size, or what both variants compute
    identically.
    """
    leftovers: tuple[list[str], list[str]]
    """The labels of each variant's results that have nothing to be compared with."""


def select(old: Code, new: Code, common: Collection[str], changed: Sequence[str]) -> Selection:
    """Choose the pairs to compare.

    ``common`` are the names that all assign, and ``changed`` the changed inputs.

    The pairs leave out the changed inputs, which are always compared.
    """
    inputs, pairs = [named_pair(name) for name in changed], list[Pair]()
    assigned = set(common) - (old.timings & new.timings) - (old.scratch & new.scratch)

    def is_telling() -> bool:
        recipes = ((old.recipe(pair.old), new.recipe(pair.new)) for pair in (*inputs, *pairs))
        return any(None not in (one, other) and (one != other or not one) for one, other in recipes)

    if old.has_result and new.has_result:
        pairs += _last_values(old, new, assigned)
    is_declared = any(pair.labels[0] in assigned - old.constants for pair in pairs)  # it ends in a variable
    is_same_code = [*map(ast.dump, old.workload.statements)] == [*map(ast.dump, new.workload.statements)]
    if not pairs or not (is_declared or is_same_code or is_telling()):
        names = assigned - (old.constants & new.constants if pairs else set())
        pairs += (named_pair(name) for name in sorted(names) if name not in changed)
    elif not (is_declared or is_same_code):
        names = _sources_of_last_values(old, new, assigned - (old.constants & new.constants))
        pairs += (named_pair(name)._replace(role="source") for name in sorted(names) if name not in changed)
    pairs += _printed(old, new, assigned, has_answer=is_telling())
    private: tuple[list[str], list[str]] = [], []
    if not (is_same_code or is_telling()):  # the answer is then among the names that mark helpers
        shared = [name for name in old.private_ends if name in new.private_ends]
        pairs += map(named_pair, shared)
        private = (
            [n for n in old.private_ends if n not in shared],
            [n for n in new.private_ends if n not in shared],
        )
    if not is_same_code:
        pairs += _summed_up(old, new, [*inputs, *pairs], is_declared=is_declared)
    compared = [*inputs, *pairs]
    ours, theirs = old.leftovers(pair.old for pair in compared), new.leftovers(pair.new for pair in compared)
    ours, theirs = ours | {name: name for name in private[0]}, theirs | {name: name for name in private[1]}
    if len(ours) == len(theirs):
        pairs += (Pair(a, b, (ours[a], theirs[b]), "leftover") for a, b in zip(ours, theirs, strict=True))
        ours = theirs = {}
    leftovers = list(ours.values()), list(theirs.values())
    if not (is_same_code or is_telling() or any(leftovers)):
        leftovers = old.uncalled(new), new.uncalled(old)
    chosen = [pair._replace(made_from=_made_from(old, new, pair)) for pair in _distinct(pairs, inputs)]
    return Selection(chosen, is_same_code or is_telling(), leftovers)


def _made_from(old: Code, new: Code, pair: Pair) -> frozenset[str] | None:
    one, other = old.formula(pair.old), new.formula(pair.new)
    if one is None or other is None or ast.dump(one) != ast.dump(other):
        return None
    return (old.workload.names.bound | new.workload.names.bound) & old.flow.reads(one)


def _distinct(pairs: Sequence[Pair], known: Sequence[Pair]) -> list[Pair]:
    """Remove duplicate pairs: a variable may be chosen by its name, through a preview, and as a printed
    value.
    """
    seen, found = {pair.labels for pair in known}, []
    for pair in sorted(pairs, key=lambda pair: pair.role != "answer"):
        if pair.labels not in seen or not all(map(str.isidentifier, pair.labels)):
            seen.add(pair.labels)
            found.append(pair)
    return found


def named_pair(name: str) -> Pair:
    return Pair(name, name, (name, name))


def _last_values(old: Code, new: Code, assigned: Collection[str]) -> Iterator[Pair]:
    if not (old.shown.last and new.shown.last):
        yield Pair(LAST_VALUE, LAST_VALUE, ("", ""))
        return
    for pair in _shown(old, old.shown.last, new, new.shown.last, assigned):
        is_variable = pair.labels[0] == pair.labels[1] and pair.labels[0].isidentifier()
        yield (
            pair._replace(labels=("", "")) if pair.old == pair.new == LAST_VALUE and not is_variable else pair
        )


def _sources_of_last_values(old: Code, new: Code, assigned: set[str]) -> set[str]:
    """The variables that both last values sum up, as ``out.sum()`` does, also through like steps."""
    if not (old.shown.last and new.shown.last):
        return set()
    found: set[str] = set()
    names = old.flow.reads(old.shown.last.node) & new.flow.reads(new.shown.last.node)
    while names := (names & assigned) - found:
        found |= names
        ours, theirs = (
            {ast.dump(step.node): step.reads for step in code.flow.steps if step.writes & names}
            for code in (old, new)
        )
        names = set().union(*(ours[step] for step in ours.keys() & theirs.keys()))
    return found


def _summed_up(old: Code, new: Code, pairs: Sequence[Pair], *, is_declared: bool) -> list[Pair]:
    """The variables behind results such as ``ok = len(rows) == 100``, whatever each variant calls them.

    What ``is_declared`` to be the answer stands for itself, unless it is a mere check.
    """
    found = list(pairs)
    for pair in found:
        ours, theirs = old.summary(pair.old), new.summary(pair.new)
        if not (ours and theirs and ours.is_like(theirs)) or (is_declared and ours.kind != "check"):
            continue
        shared = [name for name in ours.names if name in theirs.names]
        own = ([name for name in side.names if name not in shared] for side in (ours, theirs))
        for a, b in (*zip(shared, shared, strict=True), *zip(*own, strict=False)):
            if not any(each.old == a or each.new == b for each in found):
                axes = old.axis_work(a), new.axis_work(b)
                has_axes = ours.kind == "total" and (all(axes) or "transposes" in axes)
                is_sum = ours.kind in ("total", "step")
                found.append(Pair(a, b, (a, b), "terms" if is_sum else "source", has_axes=has_axes))
    return found[len(pairs) :]


def _printed(old: Code, new: Code, assigned: Collection[str], *, has_answer: bool) -> Iterator[Pair]:
    """Pair the printed values: in order if both variants print as many, and otherwise by caption."""
    ours, theirs = (
        [each for each in code.shown.printed if getattr(each.node, "id", None) not in code.constants]
        for code in (old, new)
    )
    if len(ours) != len(theirs):
        captions = [[each.caption for each in side] for side in (ours, theirs)]
        shared = {text for text in captions[0] if captions[0].count(text) == captions[1].count(text)}
        ours, theirs = (
            sorted((each for each in side if each.caption in shared), key=lambda each: each.caption)
            for side in (ours, theirs)
        )
    for one, other in zip(ours, theirs, strict=True):
        may_be_remarks = has_answer and one.caption != other.caption
        for pair in _shown(old, one, new, other, assigned):
            is_printed = pair.old == old.source_of(one.node)
            yield pair._replace(role="leftover" if may_be_remarks else pair.role, is_printed=is_printed)


def _shown(old: Code, one: Shown, new: Code, other: Shown, assigned: Collection[str]) -> Iterator[Pair]:
    """Pair the objects that two expressions preview, and the expressions too unless they are only
    previews.
    """
    ours, theirs = _wholes(one, other), _wholes(other, one)
    is_glance = False
    if len(ours) != len(theirs):
        yield from (named_pair(each.name) for each in (*ours, *theirs) if each.name and each.name in assigned)
        ours = theirs = []
    for a, b in zip(ours, theirs, strict=True):
        if all(each.name and not code.flow.sources([each.name]) for code, each in ((old, a), (new, b))):
            continue  # inputs, which count if they were changed
        is_same, kinds = bool(a.name) and ast.dump(a.whole) == ast.dump(b.whole), {a.kind, b.kind}
        is_answer = kinds == {"glance"} or (is_same and kinds != {"item"})
        is_glance = is_answer and "glance" in kinds and not isinstance(one.node, ast.Tuple | ast.List)
        sources, labels = (old.source_of(a.whole), new.source_of(b.whole)), map(label_of, (a.whole, b.whole))
        yield Pair(*sources, (next(labels), next(labels)), "answer" if is_answer else "whole")
    if not is_glance:
        labels = map(label_of, (one.node, other.node))
        yield Pair(old.source_of(one.node), new.source_of(other.node), (next(labels), next(labels)))


def _wholes(shown: Shown, other: Shown) -> list[Preview]:
    """The distinct objects that an expression previews.

    If the other previews the same, it is only a preview.
    """
    found = {ast.dump(preview.whole): preview for preview in shown.previews}
    if not found and any(ast.dump(each.whole) == ast.dump(shown.node) for each in other.previews):
        return [Preview(shown.node, "glance")]
    return list(found.values())
