"""Choosing what to compare between two variants, so that each one's own answer is part of it."""

from __future__ import annotations

import ast
from collections.abc import Collection, Iterable, Iterator, Sequence
from numbers import Number
from pathlib import PurePath
from typing import Literal, NamedTuple

from perfnb.equivalence.clocks import timings
from perfnb.equivalence.dataflow import DEFINITIONS, SHOWING, Dataflow, is_arithmetic, loads, nodes
from perfnb.equivalence.shown import Preview, Shown, showing
from perfnb.equivalence.summaries import Summary, summary_of
from perfnb.model.difference import Aspect
from perfnb.sandbox.workload import Workload

LAST_VALUE = -1
Source = str | int
"""A variable's name, the place of a recorded expression, or ``LAST_VALUE``."""
_MAX_LABEL = 40


class Pair(NamedTuple):
    """Something of the baseline's, and what stands for it in the other variant."""

    old: Source
    new: Source
    labels: tuple[str, str]
    """Each one's name or code. The last value has none."""
    role: Literal["answer", "whole", "source", "terms", "leftover"] = "answer"
    """Only answers that differ show a rewrite to be wrong. Any other difference leaves it in doubt."""
    is_printed: bool = False

    @property
    def ignore(self) -> tuple[Aspect, ...]:
        """The terms of a sum may rightly be held in another way."""
        return ("index", "dtype") if self.role == "terms" else ()


class Selection(NamedTuple):
    pairs: list[Pair]
    is_telling: bool
    """Whether they hold more than the size of an input, or what both variants work out in the same way."""
    leftovers: tuple[list[str], list[str]]
    """The labels of what each variant worked out that nothing is compared with."""


class Code:
    """What one variant's syntax says about its answers."""

    def __init__(self, workload: Workload, read_by_calls: Collection[str], *, has_result: bool) -> None:
        """One that ``has_result`` ends in a value that can be compared."""
        self.workload, statements = workload, workload.statements
        self.flow = Dataflow(statements, read_by_calls)
        self.shown, self.timings = showing(statements), timings(statements)
        self.ends_in_value = bool(self.shown.last) if statements else workload.has_value
        self.has_result = has_result and self.ends_in_value
        self.constants = self.flow.constants(arrays=_holding_data(loads(*statements), workload))
        self._helpers = self.flow.looped | self.flow.lookups | self.flow.handles
        self.scratch = self.flow.feeding(self._helpers | self.flow.constants())
        """The names that only serve to work out others, and rightly differ between variants."""
        self._recorded = self.shown.recorded()

    def source_of(self, node: ast.expr) -> Source:
        return LAST_VALUE if self.shown.last and node is self.shown.last.node else self._recorded.index(node)

    def node_of(self, source: Source) -> ast.expr | None:
        if isinstance(source, str):
            return ast.Name(source, ast.Load())
        return self._recorded[source] if source != LAST_VALUE else self.shown.last and self.shown.last.node

    def recipe(self, source: Source) -> list[str] | None:
        """The code that works it out. Empty where the syntax does not show that, and ``None`` for a size."""
        if (node := self.node_of(source)) is None:
            return []
        steps = self.flow.sources(self.flow.reads(node))
        if is_arithmetic(node) and all(step.writes <= self.constants for step in steps):
            return None if steps or not isinstance(node, ast.Name) else []
        return [*(ast.dump(step.node) for step in steps), ast.dump(node)]

    def leftovers(self, compared: Iterable[Source]) -> dict[Source, str]:
        """What it works out that goes into nothing that is compared, with labels."""
        compared, last = set(compared), self.shown.last if self.has_result else None
        read = self.flow.reads(*filter(None, map(self.node_of, compared)))
        read.update(*(step.reads for step in self.flow.steps if step.loop and step.reads & SHOWING))
        used = {name for step in self.flow.sources(read) for name in step.writes}.union(read)
        shown = [
            each.node
            for each in (*self.shown.printed, *filter(None, [last]))
            if self.source_of(each.node) not in compared and not self._only_shows(each, used)
        ]
        names = self.workload.names.assigned - used - self.timings - self.constants - set(loads(*shown))
        steps = [step for step in self.flow.steps if step.writes & names]
        ends = names - {name for step in steps for name in step.reads - step.writes}
        ordered = (name for step in steps for name in sorted(step.writes & (ends or names)))
        return {name: name for name in ordered} | {self.source_of(node): label_of(node) for node in shown}

    def summary(self, source: Source) -> Summary | None:
        """How it sums up variables that the variant works out, if that is all that it does."""
        node = self.node_of(source)
        variables = self.workload.names.assigned - self.timings - self.constants - self._helpers
        return summary_of(self._spelt_out(node), variables) if node else None

    def _spelt_out(self, node: ast.expr) -> ast.expr:
        """For a variable, the expression that it is last given, unless a loop or a later step changes it."""
        steps = [step for step in self.flow.steps if getattr(node, "id", None) in step.writes]
        match steps[-1].node if steps and not steps[-1].loop else None:
            case ast.Assign([ast.Name()], value) | ast.AnnAssign(ast.Name(), _, ast.expr() as value):
                return value
            case ast.Assign([ast.Tuple() | ast.List()], ast.Tuple() as value):
                return value
        return node

    def uncalled(self, other: Code) -> list[str]:
        """The functions and classes that it defines and never uses, unless the other defines them alike."""
        alike = {ast.dump(step.node) for step in other.flow.steps}
        defined = (step for step in self.flow.steps if isinstance(step.node, DEFINITIONS))
        used = {name for step in self.flow.steps for name in step.reads - step.writes}
        return [name for step in defined if ast.dump(step.node) not in alike for name in step.writes - used]

    def verdicts(self) -> set[str]:
        """The literals that it prints only under a condition, such as "not prime"."""
        prints = (step for step in self.flow.steps if step.reads & SHOWING)
        guarded = (step.node for step in prints if step.reads - self.flow.reads(step.node))
        literals = (node.value for node in nodes(*guarded) if isinstance(node, ast.Constant))
        return {text for text in literals if isinstance(text, str)}

    def _only_shows(self, shown: Shown, names: Collection[str]) -> bool:
        wholes = [preview.name for preview in shown.previews] or [getattr(shown.node, "id", None)]
        return isinstance(shown.node, ast.Constant) or all(n in names or n in self.constants for n in wholes)


def _holding_data(names: Iterable[str], workload: Workload) -> set[str]:
    """Those that hold more than a number, a text or a shape."""
    found = set()
    for name in set(names) - workload.names.overwritten:
        value = next((scope[name] for scope in workload.scopes if name in scope), None)
        parts = value if type(value) is tuple else [value]
        if not all(issubclass(type(each), Number | str | PurePath | None) for each in parts):
            found.add(name)
    return found


def select(old: Code, new: Code, common: Collection[str], changed: Sequence[str]) -> Selection:
    """``common`` are the names that all variants assign, and ``changed`` the inputs that either changed.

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
    if not is_same_code:
        pairs += _summed_up(old, new, pairs, is_declared=is_declared)
    compared = [*inputs, *pairs]
    ours, theirs = old.leftovers(pair.old for pair in compared), new.leftovers(pair.new for pair in compared)
    if len(ours) == len(theirs):
        pairs += (Pair(a, b, (ours[a], theirs[b]), "leftover") for a, b in zip(ours, theirs, strict=True))
        ours = theirs = {}
    leftovers = list(ours.values()), list(theirs.values())
    if not (is_same_code or is_telling() or any(leftovers)):
        leftovers = old.uncalled(new), new.uncalled(old)
    return Selection(_distinct(pairs, inputs), is_same_code or is_telling(), leftovers)


def _distinct(pairs: Sequence[Pair], known: Sequence[Pair]) -> list[Pair]:
    """A variable may have been chosen by its name, as a preview's whole and as a printed value."""
    seen, found = {pair.labels for pair in known}, []
    for pair in sorted(pairs, key=lambda pair: pair.role != "answer"):
        if pair.labels not in seen or not all(map(str.isidentifier, pair.labels)):
            seen.add(pair.labels)
            found.append(pair)
    return found


def label_of(node: ast.expr) -> str:
    text = ast.unparse(node)
    return text if len(text) <= _MAX_LABEL else text[: _MAX_LABEL - 1] + "…"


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

    A total or an extreme that ``is_declared`` to be the answer stands for itself.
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
                found.append(Pair(a, b, (a, b), "terms" if ours.kind == "total" else "source"))
    return found[len(pairs) :]


def _printed(old: Code, new: Code, assigned: Collection[str], *, has_answer: bool) -> Iterator[Pair]:
    """In order, where both print as many values, and else those that have the same caption."""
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
    """The objects that two expressions preview, and the expressions, unless they are mere glances."""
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
    """What it previews, each once. Where it is the very thing that the other previews, it is a glance."""
    found = {ast.dump(preview.whole): preview for preview in shown.previews}
    if not found and any(ast.dump(each.whole) == ast.dump(shown.node) for each in other.previews):
        return [Preview(shown.node, "glance")]
    return list(found.values())
