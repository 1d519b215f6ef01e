"""The order and place of the real runs: each variant once, from the same starting state."""

from __future__ import annotations

from contextlib import ExitStack, closing, suppress
from typing import NamedTuple

from perfnb import adapters
from perfnb.checks.database_writes import current_checksums
from perfnb.checks.file_writes import without_harmless_writes
from perfnb.checks.low_memory import (
    check_memory_to_continue,
    could_be_killed,
    may_lack_our_memory,
)
from perfnb.checks.placement import (
    can_be_copied,
    why_no_real_run_in_copy,
    why_no_times_in_copy,
    with_repeat_advice,
)
from perfnb.checks.plan import Plan
from perfnb.checks.real_runs import RealRuns
from perfnb.equivalence.results import Results
from perfnb.forking.copy import CopyFailed, fork_obstacle
from perfnb.model.exceptions import described
from perfnb.model.reasons import Kind, Reason, because
from perfnb.poisoning.databases import Checksums, may_write_tables
from perfnb.poisoning.frozen_globals import frozen_between
from perfnb.sandbox.copy_budget import LOW_MEMORY
from perfnb.sandbox.guard import TIMED_ALLOWANCE
from perfnb.sandbox.sandbox import Sandbox
from perfnb.sandbox.survey import blockers_of, only_libraries
from perfnb.sandbox.workload import Workload
from perfnb.timing.forked_runner import FreshCopies
from perfnb.timing.instruments import Instruments
from perfnb.timing.local_runner import LocalRunner
from perfnb.timing.observe import CodeRaised, Observation
from perfnb.timing.runner import RunStopped
from perfnb.timing.stacks import Profiles


class FirstRuns(NamedTuple):
    """What the real runs showed. Each tuple has an item for each variant, the baseline's first."""

    results: Results
    runners: tuple[LocalRunner, ...]
    observations: tuple[Observation, ...]
    rerun_blockers: tuple[Reason, ...]
    """Reasons not to rerun in the kernel, which --repeat overrides."""
    no_baseline: Reason | None
    """Why the cell that --vs names did not run, or none of the earlier variants."""
    template: FreshCopies | None
    """A forked copy with the state from before the last run, if reruns may need one."""
    profiles: Profiles
    sampled: bool
    """Whether a real run went to py-spy, in place of the syscall tracer."""
    tables: Checksums
    """The databases before the last run, unless the baseline's copy has them or nothing writes to them."""


async def make_first_runs(
    plan: Plan, sandbox: Sandbox, instruments: Instruments, copies: ExitStack
) -> FirstRuns:
    """Save the state and run the variants. Only the last run is visible, and it alone leaves a mark.

    The forked copies that it makes live until ``copies`` closes.
    """
    return await _Sequence(plan, sandbox, instruments, copies).run()


class _NotRun(Exception):
    """An earlier variant could be neither undone nor isolated."""

    def __init__(self, *causes: Reason) -> None:
        super().__init__(*causes)
        self.reason = with_repeat_advice(*causes)


class _Sequence:
    def __init__(self, plan: Plan, sandbox: Sandbox, instruments: Instruments, copies: ExitStack) -> None:
        self._plan, self._sandbox, self._instruments, self._copies = plan, sandbox, instruments, copies
        self._made = RealRuns(plan, sandbox, instruments, copies)

    async def run(self) -> FirstRuns:
        plan, sandbox = self._plan, self._sandbox
        earlier, prelude, no_baseline = self._usable_baseline()
        *others, last = workloads = [earlier, *plan.variants] if earlier else plan.variants
        self._instruments.shield.call_exposed(
            lambda: sandbox.save(
                workloads,
                prelude,
                undoes_runs=bool(others),
                has_copies=not fork_obstacle(),
                prefers_copies=not plan.observer,
            )
        )
        self._made.blockers += sandbox.rerun_blockers
        if earlier:
            no_baseline = await self._run_baseline_cell(others.pop(0), prelude)
        for workload in others:
            try:
                await self._run_earlier(workload, None, may_write=True)
            except _NotRun as refusal:
                no_baseline = because(Kind.ONLY_LAST_RAN, refusal.reason, subject=workload.name)
                self._made.forget()
                break
        tables = self._tables_before_last_run()
        runner, changes = self._made.runner_for(last, None, is_last=True)
        template = self._make_template(runner)
        await self._made.run_here(runner, changes, plan.show)
        self._copy_large_inputs_if_needed(template)
        check_memory_to_continue(self._made.runners, sandbox)
        files = [each.first and each.first.files for each in self._made.runners]
        for i, run in enumerate(self._made.runs[:-1]):
            lasting = without_harmless_writes(run.irreversible, files[i], files[i + 1 :], sandbox.walk)
            self._made.runs[i] = run._replace(irreversible=lasting)
        return FirstRuns(
            Results(sandbox, self._made.runs, self._made.reader),
            tuple(self._made.runners),
            tuple(runner.first for runner in self._made.runners if runner.first),
            tuple(dict.fromkeys(self._made.blockers)),
            no_baseline,
            template,
            self._made.profiles,
            self._made.sampled,
            tables,
        )

    def _tables_before_last_run(self) -> Checksums:
        runs = self._made.runs
        is_wanted = self._made.compares and not self._plan.options.compare and runs and not runs[0].copy
        with suppress(CopyFailed):
            if is_wanted and may_write_tables(self._sandbox):
                return current_checksums(self._sandbox, self._instruments)
        return {}

    def _usable_baseline(self) -> tuple[Workload | None, Workload | None, Reason | None]:
        """The cell that --vs names and the set-up to run before it, or why it is not to run."""
        plan, repeat = self._plan, self._plan.options.repeat
        if plan.earlier is None:
            return None, None, plan.no_baseline
        blockers = [] if repeat else blockers_of(plan.earlier)
        if blockers and (obstacle := why_no_real_run_in_copy(blockers)):
            cause = _NotRun(blockers[0], because(Kind.NO_COPY, obstacle)).reason
            return None, None, because(Kind.BASELINE_NOT_RERUN, cause, subject=plan.earlier.name)
        blockers = blockers_of(plan.earlier_setup) if plan.earlier_setup else []
        can_run = not blockers or (only_libraries(blockers) and (repeat or not fork_obstacle()))
        return plan.earlier, plan.earlier_setup if can_run else None, None

    async def _run_baseline_cell(self, workload: Workload, prelude: Workload | None) -> Reason | None:
        """Run another cell as the baseline, or return why it is none. Its failure must not stop this cell."""
        try:
            await self._run_earlier(workload, prelude, may_write=False)
        except _NotRun as refusal:
            return because(Kind.BASELINE_NOT_RERUN, refusal.reason, subject=workload.name)
        except CodeRaised as raised:
            self._sandbox.restore()
            if not isinstance(error := raised.error, Exception):
                raise
            return Reason(Kind.BASELINE_RAISED, workload.name, described(error))
        return None

    async def _run_earlier(self, workload: Workload, prelude: Workload | None, *, may_write: bool) -> None:
        """Run it so that it leaves nothing behind: here if it can be undone, and else in a forked copy."""
        sandbox, repeat = self._sandbox, self._plan.options.repeat
        self._made.hidden += sandbox.survey.hidden_changes(workload)
        self._made.hidden += frozen_between(sandbox.walk, workload, self._plan.variants[-1])
        if not repeat:
            self._isolate(*sandbox.survey.unguarded_changes(workload))
        if not sandbox.snapshot_error and (repeat or not self._made.hidden):
            if not repeat and self._ran_better_in_copy(workload, prelude):
                return None
            runner, changes = self._made.runner_for(workload, prelude)
            try:
                return await self._made.run_here(runner, changes, None)
            except CodeRaised as raised:
                if not may_lack_our_memory(raised, sandbox):
                    raise
                sandbox.restore()
                raise _NotRun(LOW_MEMORY) from None
            except RunStopped as stopped:
                sandbox.snapshot.repair({})
                sandbox.walk.cached.drop_new()
                sandbox.restore()
                self._isolate(stopped.reason)
                self._made.blockers += sandbox.walk.blockers
                for effect in (each for each in runner.side_effects() if not can_be_copied([each])):
                    cause = because(Kind.NO_COPY, because(Kind.STOPPED_AFTER_EFFECT, effect))
                    raise _NotRun(stopped.reason, cause) from None
                # A library that guards its calls keeps its files in step with its memory.
                may_write = may_write and stopped.reason.kind is Kind.UNKNOWN_LIBRARY
        blockers = [*filter(None, [sandbox.snapshot_error]), *self._made.hidden]
        try:
            if obstacle := why_no_real_run_in_copy(blockers):
                raise CopyFailed(obstacle)
            self._made.run_in_copy(*self._made.runner_for(workload, prelude), may_write=may_write)
        except CopyFailed as failure:
            raise _NotRun(blockers[0], because(Kind.NO_COPY, failure.reason)) from None

    def _isolate(self, *reasons: Reason) -> None:
        """Earlier variants run in copies from now on. There it shows whether a watched object changes."""
        self._made.hidden += reasons
        self._made.blockers += (each for each in reasons if each.kind is not Kind.MAY_CHANGE_UNSAVABLE)

    def _ran_better_in_copy(self, workload: Workload, prelude: Workload | None) -> bool:
        """Try a copy for a run that could be undone here, where that would cost memory, time or a cache."""
        is_tight = could_be_killed(self._sandbox)
        is_slow = self._sandbox.guard_allowance(TIMED_ALLOWANCE) is None
        if (is_tight or is_slow or self._sandbox.walk.cached.at_stake()) and not fork_obstacle():
            try:
                self._made.run_in_copy(*self._made.runner_for(workload, prelude), may_write=False)
                return True
            except CopyFailed as failure:
                if is_tight and failure.reason.kind is Kind.COPY_DIED:  # as the kernel would
                    raise _NotRun(LOW_MEMORY) from None
        return False

    def _make_template(self, last: LocalRunner) -> FreshCopies | None:
        """Fork a template only if it may be needed: while it lives, the real run pays for each page that
        it writes.
        """
        options, error = self._plan.options, self._sandbox.snapshot_error
        runners = [*self._made.runners, last]
        blockers = [*self._made.blockers, *filter(None, [error])]
        may_be_blocked = blockers or any(
            adapter.is_often_stopped and adapter.package in self._sandbox.survey.libraries_used
            for adapter in adapters.loaded()
        )
        if (
            options.once
            or not (error or (may_be_blocked and not options.repeat))
            or not can_be_copied(blockers)
        ):
            return None
        with suppress(CopyFailed):
            if not why_no_times_in_copy(self._sandbox, runners):
                return self._copies.enter_context(closing(FreshCopies(runners, self._instruments)))
        return None

    def _copy_large_inputs_if_needed(self, template: FreshCopies | None) -> None:
        """The real run may show that only the kernel can time it, as when it uses threads."""
        made = self._made
        others = [each for each in made.blockers if each.kind is not Kind.LARGE_INPUT]
        if others != made.blockers and (others or why_no_times_in_copy(self._sandbox, made.runners)):
            made.blockers = others
            if not others:
                if template:
                    template.close()
                self._instruments.shield.call_exposed(self._sandbox.copy_large_inputs)
