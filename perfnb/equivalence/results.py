"""Reading the variants' results where they ran, and comparing them with the baseline's."""

from __future__ import annotations

import pickle
import sys
from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from typing import Any, NamedTuple, Protocol, TypeVar

from perfnb import adapters
from perfnb.equivalence.conclusion import conclude
from perfnb.equivalence.frozen import VALUE, Result, compare_frozen, unchecked
from perfnb.equivalence.printed import TextComparison, compare_text
from perfnb.equivalence.selection import LAST_VALUE, Code, Pair, Selection, Source, named_pair, select
from perfnb.equivalence.shapes import freeze, is_random_generator, is_result
from perfnb.equivalence.transfer import pickled
from perfnb.forking.copy import CopyFailed
from perfnb.model.difference import Aspect
from perfnb.model.exceptions import described
from perfnb.model.measurement import Outputs
from perfnb.model.options import Options
from perfnb.model.reasons import Kind, Reason, because
from perfnb.sandbox.bytecode import mentions
from perfnb.sandbox.origin import is_users_class
from perfnb.sandbox.recorder import Recording
from perfnb.sandbox.sandbox import Sandbox
from perfnb.sandbox.snapshot import Checkpoint, Snapshot
from perfnb.sandbox.traversal import Root
from perfnb.sandbox.workload import Workload
from perfnb.state.layout import instance_dict
from perfnb.state.slots import MISSING, Binding

T = TypeVar("T")


class Holder(Protocol):
    """A forked copy in which a variant ran."""

    def call(self, function: Callable[..., Any], *arguments: object) -> Any:
        """Call ``function(results, run, *arguments)`` there."""


class _Part(NamedTuple):
    """One result to freeze, in terms that a copy shares."""

    source: Source
    label: str
    slot: int | None = None
    """For a variable, a slot that leads to it."""
    ignore: tuple[Aspect, ...] = ()


class RealRun(NamedTuple):
    """What a variant's real run left."""

    workload: Workload
    value: Any
    end: Checkpoint
    modified: frozenset[int]
    """The slots that it changed, other than by warming a cache."""
    irreversible: tuple[Reason, ...]
    """What it did that could not be undone."""
    copy: Holder | None = None
    """Where it ran, if not here. ``value`` is then only a stand-in, and ``end`` is empty."""
    shown: Recording | None = None


Reader = Callable[["Results", RealRun, Any], Any]


class Results:
    """A view of the real runs, the baseline's first. The state is the last one's, and stays so."""

    def __init__(self, sandbox: Sandbox, runs: Sequence[RealRun], reader: Reader | None = None) -> None:
        self.runs = tuple(runs)
        self.lost = sandbox.checkpoint_error
        """Why the state that the earlier runs left is gone."""
        self._sandbox, self._reader = sandbox, reader

    def compare(self, options: Options) -> list[Outputs]:
        """One answer for each variant after the baseline."""
        return [self._compare(position, options) for position in range(1, len(self.runs))]

    def read(self, run: RealRun, request: object) -> Any:
        """Call the observer's ``read`` in the process that holds the run."""
        if run.copy:
            return run.copy.call(Results.read, request)
        assert self._reader
        return self._reader(self, run, request)

    def call(self, run: RealRun, function: Callable[..., T], *arguments: object) -> T:
        """Call ``function(results, run, *arguments)`` in the process that holds the run."""
        answer: T = run.copy.call(function, *arguments) if run.copy else function(self, run, *arguments)
        return answer

    def as_they_are(self, run: RealRun, options: Options) -> list[Result]:
        """Just after a rerun: all that would count as its results."""
        alone = Results(self._sandbox, [run])
        return alone.frozen(run, *alone.own_results(run, options.compare), named=bool(options.compare))

    @contextmanager
    def state_of(self, run: RealRun, *, may_change: bool = False) -> Iterator[None]:
        """Put the state as that run left it. Code that ``may_change`` it makes the way back slower."""
        snapshot, last = self._sandbox.snapshot, self.runs[-1].end
        try:
            if run.end is not last:
                snapshot.move(last, run.end)
            yield
        finally:
            if may_change:
                snapshot.restore(last)
            elif run.end is not last:
                snapshot.move(run.end, last)

    def changed_inputs(self, run: RealRun) -> list[Root]:
        """What a library's wrapper around a function notes for itself is no result."""
        roots = changed_roots(self._sandbox.snapshot, run.modified, run.workload.names.bound)
        return [root for root in dict.fromkeys(roots) if not _is_library_wrapper(root.get())]

    def named(self, name: str, run: RealRun) -> Root:
        """The variable of that name. It reads as ``MISSING`` where there is none."""
        scopes = run.workload.scopes
        return self._sandbox.walk.named.get(name) or Root(
            name, lambda: next((scope[name] for scope in scopes if name in scope), MISSING)
        )

    def reaches(self, name: str) -> bool:
        return name in self._sandbox.walk.named

    def own_results(self, run: RealRun, names: Sequence[str]) -> tuple[list[Root], bool]:
        """Of one run alone: the variables that count as results, and whether the last value does."""
        if names:
            return [self.named(name, run) for name in names], False
        code, changed = self._code(run), self.changed_inputs(run)
        common = self._common_names()
        chosen = [pair.old for pair in select(code, code, common, [root.label for root in changed]).pairs]
        previewed = (preview.name for each in code.shown.all for preview in each.previews)
        variables = (name for name in (*chosen, *previewed) if name in common and isinstance(name, str))
        return list(
            dict.fromkeys([*changed, *(self.named(name, run) for name in variables)])
        ), code.has_result

    def frozen(self, run: RealRun, roots: Sequence[Root], with_value: bool, *, named: bool) -> list[Result]:
        """The results as that run left them in this process. Those that the user ``named`` always count."""
        with self.state_of(run):
            last_value = [_result(VALUE, run.value, named=named, is_value=True)] if with_value else []
            return [*last_value, *(_result(root.label, root.get(), named=named) for root in roots)]

    @cached_property
    def read_by_calls(self) -> set[str]:
        """The global names in the user's functions that the variants can call."""
        called = self._sandbox.walk.code.codes.difference(*(run.workload.codes for run in self.runs))
        return {name for code in called for name in mentions(code).loads}

    def _common_names(self) -> frozenset[str]:
        return frozenset.intersection(*(run.workload.names.assigned for run in self.runs))

    def _code(self, run: RealRun) -> Code:
        read_by_calls = self.read_by_calls & run.workload.names.bound
        return Code(run.workload, read_by_calls, has_result=run.value is not None and is_result(run.value))

    def _compare(self, position: int, options: Options) -> Outputs:
        baseline, candidate = self.runs[0], self.runs[position]
        if options.no_compare:
            return unchecked(Reason(Kind.NO_COMPARE))
        if (
            self.lost
            and not baseline.irreversible
            and not (baseline.copy and (candidate.copy or candidate is self.runs[-1]))
        ):
            return unchecked(self.lost)
        if spoiler := next((run for run in self.runs[:position] if run.irreversible), None):
            names = spoiler.workload.name, candidate.workload.name
            return unchecked(Reason(Kind.NOT_UNDONE, *names, causes=spoiler.irreversible[:1]))
        try:
            return self._difference(baseline, candidate, options)
        except CopyFailed as failure:
            return unchecked(because(Kind.COPY_LOST_RESULTS, failure.reason))
        except Exception as error:  # the user's own objects run code here; it must not cost them the check
            return unchecked(Reason(Kind.COMPARISON_RAISED, detail=describe_failure(error)))

    def _difference(self, baseline: RealRun, candidate: RealRun, options: Options) -> Outputs:
        runs = baseline, candidate
        if options.compare:
            roots = [self.named(name, candidate) for name in options.compare]
            return self._conclude(runs, roots, Selection([], True, ([], [])), None, options)
        changed = list(dict.fromkeys(root for run in runs for root in self.changed_inputs(run)))
        outputs = self._by_default(runs, changed, options)
        if outputs.state == "unchecked" and (rest := self._without_sources(runs, changed)) != changed:
            again = self._by_default(runs, rest, options)
            return outputs if again.state == "unchecked" else again
        return outputs

    def _without_sources(self, runs: Sequence[RealRun], changed: list[Root]) -> list[Root]:
        """Leave out an unknown library's objects that the cells only read from, such as an engine."""
        written = {name for run in runs for step in self._code(run).flow.steps for name in step.writes}
        return [
            root
            for root in changed
            if root.label in written or not runs[0].workload.scopes or not _is_foreign(type(root.get()))
        ]

    def _by_default(self, runs: Sequence[RealRun], changed: list[Root], options: Options) -> Outputs:
        old, new = codes = [self._code(run) for run in runs]
        selection = select(old, new, self._common_names(), [root.label for root in changed])
        if self._forgets_value(runs, codes, changed):
            selection = Selection([Pair(LAST_VALUE, LAST_VALUE, ("", ""))], True, ([], []))
        texts = [self.call(run, Results._text) for run in runs]
        text = compare_text(texts, codes, self._sandbox.walk.code, options)
        return self._conclude(runs, changed, selection, text, options)

    def _conclude(
        self,
        runs: Sequence[RealRun],
        roots: Sequence[Root],
        selection: Selection,
        text: TextComparison | None,
        options: Options,
    ) -> Outputs:
        baseline, candidate = runs
        slots = {root: index for index, root in reversed(list(enumerate(self._sandbox.walk.roots)))}
        inputs = [_Part(root.label, root.label, slots.get(root)) for root in roots]
        old = [*inputs, *(_Part(pair.old, pair.labels[1], None, pair.ignore) for pair in selection.pairs)]
        new = [*inputs, *(_Part(pair.new, pair.labels[1]) for pair in selection.pairs)]
        answers = self._answers(baseline, old, candidate, new, options)
        pairs = [*(named_pair(root.label) for root in roots), *selection.pairs]
        return conclude(
            selection._replace(pairs=pairs), answers, text, (baseline.workload, candidate.workload)
        )

    def _forgets_value(self, runs: Sequence[RealRun], codes: Sequence[Code], changed: Sequence[Root]) -> bool:
        """Only one has a value: a forgotten `return`, unless it is `out=` handing back an input."""
        values = [run.value for run, code in zip(runs, codes, strict=True) if code.has_result]
        return (
            len(values) == 1
            and all(code.ends_in_value for code in codes)
            and not self._common_names()
            and not any(root.get() is values[0] for root in changed)
        )

    def _answers(
        self, baseline: RealRun, old: list[_Part], candidate: RealRun, new: list[_Part], options: Options
    ) -> list[Outputs]:
        """One for each pair of parts."""
        sides = (baseline, old), (candidate, new)
        (holder, own), (other, theirs) = sides if baseline.copy else sides[::-1]
        if holder.copy is None:
            return _each(self._parts(baseline, old, options), self._parts(candidate, new, options), options)
        # They meet in a copy, since unpickling and == run the code of libraries that are not known.
        for whole in (True, False):
            data = self.call(other, Results._pickled, theirs, options, whole)
            if data is None:
                continue
            answers: list[Outputs] | None = holder.copy.call(
                Results._compare_with, own, data, holder is baseline, options
            )
            if answers is not None and (whole or all(each.state != "different" for each in answers)):
                return answers
        return [unchecked(Reason(Kind.NOT_TRANSFERABLE, holder.workload.name))] * len(old)

    def _text(self, run: RealRun) -> str | None:
        return run.shown.text if run.shown else None

    def _parts(self, run: RealRun, parts: Sequence[_Part], options: Options) -> list[Result]:
        known = self._sandbox.walk.roots

        def read(source: Source, slot: int | None) -> object:
            if not isinstance(source, str):
                shown = run.shown.values if run.shown else {}
                return run.value if source == LAST_VALUE else shown.get(source, MISSING)
            is_known = slot is not None and slot < len(known) and known[slot].label == source
            return (known[slot] if is_known and slot is not None else self.named(source, run)).get()

        with self.state_of(run):
            return [
                _result(
                    label or VALUE, read(source, slot), named=bool(options.compare), is_value=not label
                )._replace(ignore=ignore)
                for source, label, slot, ignore in parts
            ]

    def _pickled(self, run: RealRun, parts: Sequence[_Part], options: Options, whole: bool) -> bytes | None:
        frozen = self._parts(run, parts, options)
        try:
            return pickled(frozen, whole=whole)
        except Exception:  # whatever a foreign __reduce__ raises
            return None

    def _compare_with(
        self, run: RealRun, parts: Sequence[_Part], data: bytes, is_baseline: bool, options: Options
    ) -> list[Outputs] | None:
        own = self._parts(run, parts, options)
        try:
            theirs = pickle.loads(data)
        except Exception:  # such as a class that only the other variant defines
            return None
        return _each(own, theirs, options) if is_baseline else _each(theirs, own, options)


def _result(label: str, value: object, *, named: bool, is_value: bool = False) -> Result:
    is_set = value is not MISSING and (named or counts_as_result(value))
    return Result(label, is_set, freeze(value) if is_set else None, is_value)


def _is_foreign(cls: type) -> bool:
    package = str(cls.__module__).partition(".")[0]
    return not (is_users_class(cls) or package in sys.stdlib_module_names or adapters.has_adapter(package))


def _is_library_wrapper(value: object) -> bool:
    return _is_foreign(type(value)) and "__wrapped__" in (instance_dict(value) or ())


def _each(old: Sequence[Result], new: Sequence[Result], options: Options) -> list[Outputs]:
    return [compare_frozen([one], [other], options) for one, other in zip(old, new, strict=True)]


def describe_failure(error: Exception) -> str:
    """An error that came from looking into the user's objects."""
    return "they nest too deeply" if isinstance(error, RecursionError) else described(error)


def changed_roots(snapshot: Snapshot, changed: Iterable[int], bound: Container[str]) -> list[Root]:
    """The inputs behind the changed slots. The ``bound`` names are the code's own, and no inputs."""
    roots = []
    for index in sorted(changed):
        slot, root = snapshot.slot(index), snapshot.root(index)
        own_name = isinstance(slot, Binding) and slot.name in bound
        new_name = isinstance(slot, Binding) and not slot.is_stored and not slot.is_input
        if slot.is_data and root.public and not own_name and not new_name:
            roots.append(root)
    return roots


def counts_as_result(value: object) -> bool:
    if is_random_generator(value):
        return False  # what was drawn is the result, not how far the generator has moved
    return is_result(value) or (hasattr(value, "getvalue") and not getattr(value, "closed", True))
