"""Finding the inputs of a comparison that may have held its answer before the variants ran."""

from __future__ import annotations

import ast
from collections.abc import Collection, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from functools import cached_property

from perfnb.checks.isolated_run import IsolatedRun
from perfnb.equivalence.dataflow import Dataflow
from perfnb.equivalence.numbers import Tolerance
from perfnb.equivalence.results import RealRun, Results
from perfnb.poisoning.digests import digest, is_blank
from perfnb.poisoning.targets import EVERYTHING, Target, overwrites, targets_of
from perfnb.sandbox.bytecode import mentions
from perfnb.sandbox.names import analyse, certainly_bound
from perfnb.sandbox.sandbox import Sandbox
from perfnb.sandbox.workload import Workload
from perfnb.state.slots import Binding


class StaleCandidates:
    """Finds the inputs that may have held the answer. The state must be as the last real run left it."""

    def __init__(
        self,
        results: Results,
        sandbox: Sandbox,
        compare: Collection[str],
        changed_then: Collection[str] | None,
    ) -> None:
        """For a baseline that --vs names, ``changed_then`` are the inputs that it changed when it ran."""
        self._results, self._sandbox, self._compare = results, sandbox, compare
        self._baseline = baseline = results.runs[0]
        self._changed = {root.label for root in results.changed_inputs(baseline)}
        rebinding = (run.workload.names for run in results.runs[: None if changed_then is None else 1])
        rebound = frozenset.intersection(*(names.assigned - names.overwritten for names in rebinding))
        spelt = [self._targets(run, run.workload) for run in results.runs]
        self._settled = {t for t in spelt[0] if all(overwrites(run.workload, t) for run in results.runs)}
        self._unspelt = {*rebound, *self._changed, *(changed_then or ())}
        self._unspelt -= {target.name for target in spelt[0] if target.is_certain}
        self._spelt = set[Target]().union(*spelt) - self._settled

    @cached_property
    def targets(self) -> set[Target]:
        """What some variant may write to in place, and that held something at the start."""
        found = self._spelt | {Target(name, is_certain=False) for name in self._unspelt}
        with self._at_start(found):
            return {each for each in found if not is_blank(self._value(each.name), each.key)}

    @cached_property
    def names(self) -> set[str]:
        """The variables that held something, that the baseline assigns, and that another run left alone."""
        snapshot, (baseline, *others), found = self._sandbox.snapshot, self._results.runs, set()
        known = baseline.workload.names.assigned | self._changed
        for index in filter(snapshot.saves, range(len(snapshot)) if known else ()):
            slot = snapshot.slot(index)
            name = slot.name if isinstance(slot, Binding) and slot.is_stored else ""
            if name in known and any(
                index not in run.modified and self._may_skip(run, name) for run in others
            ):
                found.add(name)
        with self._at_start(found):
            return {name for name in found if not is_blank(self._value(name))}

    def is_worked_over(self, name: str, tolerance: Tolerance) -> bool:
        """Whether it holds an array that every real run changed too much to have found its answer there.

        The saved states show that, which spares the runs and the copies that would.
        """
        snapshot, runs, value = self._sandbox.snapshot, self._results.runs, self._value(name)
        changed = (snapshot.slot(index) for run in runs for index in run.end)
        if any(isinstance(slot, Binding) and slot.name == name for slot in changed):
            return False
        index = next((i for i in runs[0].end if snapshot.slot(i).target is value), None)
        if index is None or not snapshot.saves(index) or any(index not in run.end for run in runs):
            return False
        states = snapshot.states, *(run.end for run in runs)
        start, *ends = (snapshot.slot(index).elements(each[index]) for each in states)
        is_plain = type(value) is type(start)
        if start is None or not is_plain or start.dtype.kind not in "biufc":
            return False
        from perfnb.poisoning.poison import Poison  # it needs NumPy

        poison, in_part = Poison(tolerance, 0), start.dtype.kind in "fc"
        return start.ndim > 0 and all(
            (end.shape, end.dtype) == (start.shape, start.dtype)
            and not poison.may_hold_answer(start, end, in_part=in_part)
            for end in {id(each): each for each in ends}.values()
        )

    def left_as_found(self, candidate: RealRun) -> list[Target]:
        """What the baseline writes to, by code that the candidate does not share, and yet leaves the same."""
        baseline, written = self._baseline, self._written_otherwise(candidate)
        kept = baseline.copy.kept if isinstance(baseline.copy, IsolatedRun) else frozenset()
        if baseline.copy and self._sandbox.snapshot_error:
            return [each for each in written if each in kept]
        with self._at_start(written):
            written = [each for each in written if not is_blank(self._value(each.name), each.key)]
            before = [digest(self._value(each.name), each.key, thorough=True) for each in written]
        after = self._results.call(baseline, _digests, written) if written else []
        snapshot = self._sandbox.snapshot
        modified = {snapshot.root(index).label for index in baseline.modified} if written else set()
        return [
            each
            for each, old, new in zip(written, before, after, strict=True)
            if (old == new if old is not None else each.name not in modified)
        ]

    def own_code(self, candidate: RealRun) -> tuple[ast.stmt, ...]:
        """The baseline's statements that the candidate does not share."""
        workload = self._baseline.workload
        shared = set(map(ast.dump, candidate.workload.statements))
        own = tuple(each for each in workload.statements if ast.dump(each) not in shared)
        # With other globals, the same call may do other work.
        return own if self._results.read_by_calls.isdisjoint(analyse(own).bound) else workload.statements

    def _written_otherwise(self, candidate: RealRun) -> list[Target]:
        workload, own = self._baseline.workload, self.own_code(candidate)
        spelt = self._targets(self._baseline, replace(workload, statements=own)) - self._settled
        changing = {name for step in Dataflow(own).steps for name in step.writes}
        unspelt = self._unspelt & changing if workload.scopes else self._unspelt
        written = {each for each in spelt if each.is_certain} | set(map(Target, unspelt))
        if self._compare and workload.scopes:
            steps = Dataflow(workload.statements).sources(self._compare)
            needed = set(self._compare).union(*(step.reads for step in steps))
            written = {each for each in written if each.name in needed}
        return sorted(written, key=str)

    def _at_start(self, needed: Collection[object]) -> AbstractContextManager[None]:
        return self._results.state_of(self._baseline._replace(end={})) if needed else nullcontext()

    def _value(self, name: str) -> object:
        return self._results.named(name, self._baseline).get()

    def _targets(self, run: RealRun, workload: Workload) -> set[Target]:
        """The inputs that a run writes to.

        A variable that the cell makes for itself holds no earlier answer.
        """
        found, named = targets_of(workload, self._value), self._sandbox.walk.named
        if any(each.name == EVERYTHING for each in found) and self._may_write(run):
            found |= {Target(name, is_certain=False) for name, root in named.items() if root.public}
        return {each for each in found if each.name in named and each.name not in workload.names.overwritten}

    def _may_write(self, run: RealRun) -> bool:
        """What a function may write to when its source is not available, as for a lambda."""
        codes = self._sandbox.walk.code.codes
        keywords = (item for code in codes for item in code.co_consts if type(item) is tuple)
        stores = any(mentions(code).stores_items for code in codes)
        return run.value is None or stores or any("out" in names for names in keywords)

    def _may_skip(self, run: RealRun, name: str) -> bool:
        """Whether a run may skip setting a name.

        If it only reads the name, that is an input, unless it is compared.
        """
        is_result = name in run.workload.names.assigned or name in self._compare or name in self._changed
        return is_result and name not in certainly_bound(run.workload.statements)


def _digests(results: Results, run: RealRun, targets: Sequence[Target]) -> list[int | None]:
    with results.state_of(run):
        return [digest(results.named(each.name, run).get(), each.key, thorough=True) for each in targets]
