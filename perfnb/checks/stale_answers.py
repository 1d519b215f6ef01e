"""Making sure that the variants computed the results that agree, and did not find them already there."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Coroutine, Sequence
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, Any

from perfnb.checks.database_writes import DatabaseWrites
from perfnb.checks.first_runs import FirstRuns
from perfnb.checks.past_runs import drift
from perfnb.checks.placement import can_be_copied, why_no_times_in_copy
from perfnb.checks.plan import Plan
from perfnb.checks.suspects import StaleCandidates
from perfnb.equivalence.frozen import unchecked
from perfnb.equivalence.numbers import Tolerance
from perfnb.equivalence.results import describe_failure
from perfnb.forking.confinement import confine
from perfnb.forking.copy import CopyFailed, ForkedCopy
from perfnb.model.measurement import Outputs
from perfnb.model.reasons import Kind, Reason, because
from perfnb.poisoning.frozen_globals import frozen_between
from perfnb.poisoning.targets import Target
from perfnb.poisoning.uninitialised import mentioned_allocator
from perfnb.render.reasons import explain
from perfnb.sandbox.caches import dependent_caches
from perfnb.sandbox.sandbox import Sandbox
from perfnb.sandbox.silence import Silence
from perfnb.timing.driving import finish
from perfnb.timing.instruments import Instruments
from perfnb.timing.runner import RerunAbandoned

if TYPE_CHECKING:
    from perfnb.checks.poisoned_runs import PoisonedOutcome, PoisonedRuns

    _Outcomes = dict[int, PoisonedOutcome]
    _Work = Callable[[PoisonedRuns], Coroutine[Any, Any, _Outcomes]]

# Wrong values may send a loop round for ever, so a copy gets this long, and so many times a round's time.
_GRACE_SECONDS, _SLOWDOWN = 10.0, 50
_SLOT_SECONDS = 1e-5
"""About what a round spends on each object, to put it back and compare it."""


class StaleAnswers:
    def __init__(self, plan: Plan, sandbox: Sandbox, instruments: Instruments, first: FirstRuns) -> None:
        self._plan, self._sandbox, self._instruments, self._first = plan, sandbox, instruments, first
        self._has_start = not (first.results.lost or sandbox.snapshot_error)
        self._past = plan.earlier_run if first.results.runs[0].workload is plan.earlier else None

    async def checked(
        self, outputs: Sequence[Outputs], *, may_rerun: bool, reran_here: bool
    ) -> list[Outputs]:
        """The ``outputs`` of the real runs, less any agreement that was inherited. It may raise an interrupt.

        Further runs are made in a forked copy if the check ``may_rerun`` at all, and without one, in the
        kernel if it ``reran_here``.
        """
        agreed = {
            position: each
            for position, each in enumerate(outputs, 1)
            if each.state == "equal" or each.kind == Kind.NO_SHARED_RESULT
        }
        if not agreed or (not self._has_start and not self._first.results.runs[0].copy):
            return list(outputs)
        try:
            agreed = await self._checked(agreed, may_rerun=may_rerun, reran_here=reran_here)
        except CopyFailed as failure:
            return without_agreement(outputs, because(Kind.COPY_LOST_RESULTS, failure.reason))
        except Exception as error:  # the libraries' code runs here; it must not cost the user the check
            return without_agreement(outputs, Reason(Kind.COMPARISON_RAISED, detail=describe_failure(error)))
        return [agreed.get(position, each) for position, each in enumerate(outputs, 1)]

    async def _checked(
        self, agreed: dict[int, Outputs], *, may_rerun: bool, reran_here: bool
    ) -> dict[int, Outputs]:
        results, walk = self._first.results, self._sandbox.walk
        suspects = StaleCandidates(
            results, self._sandbox, self._plan.options.compare, self._past.changed if self._past else None
        )
        caches = dependent_caches(walk.reached(), walk.code.codes) if self._first.rerun_blockers else {}
        retrials: _Outcomes = {}
        suspected = {*suspects.names, *(each.name for each in suspects.targets)} if self._has_start else set()
        tolerance = Tolerance.of(self._plan.options)
        suspected = {name for name in suspected if not suspects.is_worked_over(name, tolerance)}
        stale_names = suspected and suspected & suspects.names
        retry = partial(self._retry, suspects, caches, reran_here=reran_here)
        if may_rerun and self._has_start and (suspected or caches):
            retrials = await retry(lambda runs: runs.run(agreed)) or {}
        inherited = await self._inherited_memory(agreed, retry if may_rerun and self._has_start else None)
        found = {}
        databases = DatabaseWrites(
            results, self._instruments, self._first.tables, counts_tables=not self._plan.options.compare
        )
        for position, earlier in agreed.items():
            run, was_tried = results.runs[position], position in retrials
            again, proven = retrials.get(position, (None, frozenset()))
            names = [each.name for each in suspects.left_as_found(run) if not _is_proven(each, proven)]
            names += [] if was_tried else sorted({*stale_names, *caches})
            doubts = [self._doubt(name, was_tried=was_tried) for name in names]
            doubts += frozen_between(walk, results.runs[0].workload, run.workload)
            doubts += databases.doubts(run, suspects.own_code(run))
            outputs = inherited.get(position) or again or earlier
            found[position] = unchecked(doubts[0]) if doubts and outputs.state != "different" else outputs
        return found

    async def _inherited_memory(
        self, agreed: dict[int, Outputs], retry: Callable[[_Work], Awaitable[_Outcomes | None]] | None
    ) -> dict[int, Outputs]:
        """The rewrites whose ``empty`` arrays were, or may have been, given the baseline's answer."""
        baseline, *rewrites = (run.workload for run in self._first.results.runs)
        # A rewrite can call the baseline's function, but never its part of a cell.
        codes = self._sandbox.walk.code.codes.difference(baseline.codes if baseline.scopes else ())
        codes.update(code for each in rewrites for code in each.codes)
        if not (allocator := mentioned_allocator(codes, self._sandbox.survey.libraries_used)):
            return {}
        doubt = unchecked(Reason(Kind.MAY_INHERIT_MEMORY, allocator))
        found = await retry(lambda runs: runs.run_dirty(agreed, allocator)) if retry else None
        if found is None:
            return {position: doubt for position, each in agreed.items() if each.state == "equal"}
        # State that could not be put back may be what made the difference.
        is_sure = not self._first.rerun_blockers
        return {position: again if again and is_sure else doubt for position, (again, _) in found.items()}

    def notes(self) -> list[str]:
        """How the cell that --vs names differs from what it was."""
        with suppress(CopyFailed):
            return [explain(each) for each in drift(self._first.results, self._past)] if self._past else []
        return []

    def _doubt(self, name: str, *, was_tried: bool) -> Reason:
        baseline = self._first.results.runs[0].workload.name
        if self._past and (was_tried or name in self._past.changed):
            return Reason(Kind.BASELINE_HAS_NO_WORK, baseline, name)
        return (
            Reason(Kind.CHANGES_NOTHING, baseline, name) if was_tried else Reason(Kind.HELD_THE_ANSWER, name)
        )

    async def _retry(
        self,
        suspects: StaleCandidates,
        caches: dict[str, Any],
        work: _Work,
        *,
        reran_here: bool,
    ) -> _Outcomes | None:
        """``None`` if there is nowhere to make the runs, or they fail."""
        from perfnb.checks.poisoned_runs import PoisonedRuns  # these need NumPy
        from perfnb.poisoning.trial import RunFailed

        first, sandbox, instruments = self._first, self._sandbox, self._instruments
        runs = partial(PoisonedRuns, first.runners, sandbox, suspects, self._plan.options)

        def in_copy(_: object) -> _Outcomes:
            instruments.enter_copy()
            confine()
            return finish(work(runs(caches)), awaits=self._plan.awaits)

        def ask_copy() -> Any:
            a_round = sum(each.estimate for each in first.runners) + _SLOT_SECONDS * len(sandbox.snapshot)
            with ForkedCopy(in_copy) as copy:
                return copy.call(None, _GRACE_SECONDS + _SLOWDOWN * a_round)

        if can_be_copied(first.rerun_blockers) and not why_no_times_in_copy(sandbox, first.runners):
            with suppress(CopyFailed):
                return dict(instruments.shield.call_blocking(ask_copy))
        elif reran_here and not first.rerun_blockers:
            try:
                with suppress(RunFailed, RerunAbandoned), Silence(rerun=True):
                    return await work(runs(None))
            finally:
                instruments.end_stray_child()
                sandbox.snapshot.repair(first.results.runs[-1].end)
                sandbox.restore(first.results.runs[-1].end)
        return None


def without_agreement(outputs: Sequence[Outputs], reason: Reason) -> list[Outputs]:
    return [unchecked(reason) if each.state == "equal" else each for each in outputs]


def _is_proven(target: Target, proven: frozenset[Target]) -> bool:
    return any(
        each.name == target.name and (None in (each.key, target.key) or each.key == target.key)
        for each in proven
    )
