"""Choosing what counts as the variants' results, and comparing them with the baseline's."""

from __future__ import annotations

import pickle
from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple, Protocol

from perfnb.equivalence.frozen import VALUE, Result, compare_frozen, unchecked
from perfnb.equivalence.shapes import freeze, is_random_generator, is_result
from perfnb.equivalence.transfer import pickled
from perfnb.forking.copy import CopyFailed
from perfnb.model.measurement import Outputs
from perfnb.model.options import Options
from perfnb.model.reasons import Kind, Reason, because
from perfnb.sandbox.sandbox import Sandbox
from perfnb.sandbox.snapshot import Checkpoint, Snapshot
from perfnb.sandbox.walk import Root
from perfnb.sandbox.workload import Workload
from perfnb.state.slots import MISSING, Binding


class Holder(Protocol):
    """A forked copy in which a variant ran."""

    def call(self, function: Callable[..., Any], *arguments: object) -> Any:
        """Call ``function(results, run, *arguments)`` there."""


class _Selection(NamedTuple):
    """Which results to freeze, in terms that a copy shares: a slot that leads to each, and its label."""

    roots: list[tuple[int | None, str]]
    with_value: bool
    named: bool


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

    def as_they_are(self, run: RealRun, options: Options) -> list[Result]:
        """Just after a rerun: all that would count as its results."""
        alone = Results(self._sandbox, [run])
        return alone.frozen(run, *alone.choose(run, run, options.compare), named=bool(options.compare))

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
        return changed_roots(self._sandbox.snapshot, run.modified, run.workload.names.bound)

    def named(self, name: str, run: RealRun) -> Root:
        """The variable of that name. It reads as ``MISSING`` where there is none."""
        scopes = run.workload.scopes
        return self._sandbox.walk.named.get(name) or Root(
            name, lambda: next((scope[name] for scope in scopes if name in scope), MISSING)
        )

    def reaches(self, name: str) -> bool:
        return name in self._sandbox.walk.named

    def choose(self, baseline: RealRun, candidate: RealRun, names: Sequence[str]) -> tuple[list[Root], bool]:
        """The variables that count as results, and whether the last value does. ``names`` is --compare."""
        if names:
            return [self.named(name, candidate) for name in names], False
        pair = (baseline, candidate)
        changed = {root: None for run in pair for root in self.changed_inputs(run)}
        values = [run.value for run in pair if run.value is not None and is_result(run.value)]
        if len(values) == len(pair):
            return list(changed), True
        common = frozenset.intersection(*(run.workload.names.assigned for run in self.runs))
        assigned = {self.named(name, candidate): None for name in sorted(common)}
        # Only one has a value: a forgotten `return`, unless it is `out=` handing back an input.
        forgot = len(values) == 1 and not assigned and all(run.workload.has_value for run in pair)
        return list(changed | assigned), forgot and not any(root.get() is values[0] for root in changed)

    def frozen(self, run: RealRun, roots: Sequence[Root], with_value: bool, *, named: bool) -> list[Result]:
        """The results as that run left them in this process. Those that the user ``named`` always count."""

        def result(label: str, value: object, is_value: bool = False) -> Result:
            is_set = value is not MISSING and (named or counts_as_result(value))
            return Result(label, is_set, freeze(value) if is_set else None, is_value)

        with self.state_of(run):
            last_value = [result(VALUE, run.value, True)] if with_value else []
            return [*last_value, *(result(root.label, root.get()) for root in roots)]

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
        roots, with_value = self.choose(baseline, candidate, options.compare)
        pair, named = (baseline, candidate), bool(options.compare)
        holder, other = pair if baseline.copy else pair[::-1]
        if holder.copy is None:
            old, new = (self.frozen(run, roots, with_value, named=named) for run in pair)
            return compare_frozen(old, new, options)
        # They meet in a copy, since unpickling and == run the code of libraries that are not known.
        slots = {root: index for index, root in reversed(list(enumerate(self._sandbox.walk.roots)))}
        selection = _Selection([(slots.get(root), root.label) for root in roots], with_value, named)
        for whole in (True, False):
            arguments = selection, whole
            data = (
                other.copy.call(Results._pickled, *arguments)
                if other.copy
                else self._pickled(other, *arguments)
            )
            if data is None:
                continue
            answer: Outputs | None = holder.copy.call(
                Results._compare_with, selection, data, holder is baseline, options
            )
            if answer and (whole or answer.state != "different"):
                return answer
        return unchecked(Reason(Kind.NOT_TRANSFERABLE, holder.workload.name))

    def _selected(self, run: RealRun, selection: _Selection) -> list[Result]:
        known = self._sandbox.walk.roots
        roots = [
            known[slot]
            if slot is not None and slot < len(known) and known[slot].label == label
            else self.named(label, run)
            for slot, label in selection.roots
        ]
        return self.frozen(run, roots, selection.with_value, named=selection.named)

    def _pickled(self, run: RealRun, selection: _Selection, whole: bool) -> bytes | None:
        frozen = self._selected(run, selection)
        try:
            return pickled(frozen, whole=whole)
        except Exception:  # whatever a foreign __reduce__ raises
            return None

    def _compare_with(
        self, run: RealRun, selection: _Selection, data: bytes, is_baseline: bool, options: Options
    ) -> Outputs | None:
        own = self._selected(run, selection)
        try:
            theirs = pickle.loads(data)
        except Exception:  # such as a class that only the other variant defines
            return None
        return compare_frozen(own, theirs, options) if is_baseline else compare_frozen(theirs, own, options)


def describe_failure(error: Exception) -> str:
    """An error that came from looking into the user's objects."""
    return "they nest too deeply" if isinstance(error, RecursionError) else repr(error)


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
