"""Choosing what counts as the variants' results, and comparing them with the baseline's."""

from __future__ import annotations

from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

from perfnb.equivalence.equality import Comparer
from perfnb.equivalence.numbers import Tolerance
from perfnb.equivalence.shapes import freeze, is_random_generator, is_result
from perfnb.model.measurement import Outputs
from perfnb.model.options import Options
from perfnb.model.reasons import Kind, Reason, quoted
from perfnb.render.reasons import explain
from perfnb.sandbox.sandbox import Sandbox
from perfnb.sandbox.snapshot import Checkpoint, Snapshot
from perfnb.sandbox.walk import Root
from perfnb.sandbox.workload import Workload
from perfnb.state.slots import MISSING, Binding

_VALUE = "result"
_UNSET = "<not set>"


class RealRun(NamedTuple):
    """What a variant's real run left."""

    workload: Workload
    value: Any
    end: Checkpoint
    modified: frozenset[int]
    """The slots that it changed, other than by warming a cache."""
    irreversible: tuple[Reason, ...]
    """What it did that could not be undone."""


class Results:
    """A view of the real runs, the baseline's first. The state is the last one's, and stays so."""

    def __init__(self, sandbox: Sandbox, runs: Sequence[RealRun]) -> None:
        self.runs = tuple(runs)
        self.lost = sandbox.checkpoint_error
        """Why the state that the earlier runs left is gone."""
        self._sandbox = sandbox

    def compare(self, options: Options) -> list[Outputs]:
        """One answer for each variant after the baseline."""
        return [self._compare(position, options) for position in range(1, len(self.runs))]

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

    def frozen(
        self, run: RealRun, roots: Sequence[Root], with_value: bool, *, named: bool
    ) -> list[tuple[str, Any]]:
        """The results as that run left them, by label. Those that the user ``named`` always count."""
        getters: list[tuple[str, Callable[[], Any]]] = [(root.label, root.get) for root in roots]
        if with_value:
            getters.insert(0, (_VALUE, lambda: run.value))
        with self.state_of(run):
            values = [(label, get()) for label, get in getters]
            return [
                (
                    label,
                    freeze(each) if each is not MISSING and (named or counts_as_result(each)) else MISSING,
                )
                for label, each in values
            ]

    def _compare(self, position: int, options: Options) -> Outputs:
        baseline, candidate = self.runs[0], self.runs[position]
        if options.no_compare:
            return unchecked(Reason(Kind.NO_COMPARE))
        if self.lost and not baseline.irreversible:
            return unchecked(self.lost)
        if spoiler := next((run for run in self.runs[:position] if run.irreversible), None):
            names = spoiler.workload.name, candidate.workload.name
            return unchecked(Reason(Kind.NOT_UNDONE, *names, causes=spoiler.irreversible[:1]))
        try:
            return self._difference(baseline, candidate, options)
        except Exception as error:  # the user's own objects run code here; it must not cost them the check
            return unchecked(Reason(Kind.COMPARISON_RAISED, detail=describe_failure(error)))

    def _difference(self, baseline: RealRun, candidate: RealRun, options: Options) -> Outputs:
        roots, with_value = self.choose(baseline, candidate, options.compare)
        old, new = (
            self.frozen(run, roots, with_value, named=bool(options.compare)) for run in (baseline, candidate)
        )
        comparer, labels = Comparer(Tolerance(options.rtol, options.atol)), []
        for (label, before), (_, after) in zip(old, new, strict=True):
            if before is MISSING and after is MISSING:
                if options.compare:
                    return unchecked(Reason(Kind.NAME_NOT_SET, label))
                continue
            labels.append("the results" if label == _VALUE and with_value else f"`{label}`")
            before, after = (_UNSET if side is MISSING else side for side in (before, after))
            if found := comparer.difference(before, after, label):
                return Outputs("different", found)
        if comparer.unknown:
            return unchecked(quoted(comparer.unknown))
        return Outputs("equal", ", ".join(labels)) if labels else unchecked(Reason(Kind.NO_SHARED_RESULT))


def unchecked(reason: Reason) -> Outputs:
    return Outputs("unchecked", explain(reason), reason.kind.value)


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
