"""The real runs: each variant once, in order, from the same starting state."""

from __future__ import annotations

import sys
from collections.abc import Callable, Collection
from contextlib import ExitStack, closing, nullcontext, suppress
from functools import partial
from typing import Any, NamedTuple

from msgspec.structs import replace

from perfnb import adapters
from perfnb.checks.database_writes import current_checksums
from perfnb.checks.file_writes import without_harmless_writes
from perfnb.checks.isolated_run import IsolatedRun
from perfnb.checks.low_memory import (
    check_memory_to_continue,
    could_be_killed,
    may_lack_our_memory,
    run_with_priority,
)
from perfnb.checks.placement import (
    can_be_copied,
    why_no_real_run_in_copy,
    why_no_times_in_copy,
    with_repeat_advice,
)
from perfnb.checks.plan import Plan
from perfnb.collect.stacks.capture import Capture
from perfnb.equivalence.results import RealRun, Results
from perfnb.equivalence.written import removed_paths, written_files
from perfnb.forking.copy import CopyFailed, fork_obstacle
from perfnb.model.exceptions import described
from perfnb.model.reasons import Kind, Reason, because
from perfnb.poisoning.databases import Checksums, may_write_tables
from perfnb.poisoning.frozen_globals import frozen_between
from perfnb.sandbox.copy_budget import LOW_MEMORY
from perfnb.sandbox.first_imports import saving_new_modules, users_modules_since
from perfnb.sandbox.footprint import user_tasks
from perfnb.sandbox.guard import TIMED_ALLOWANCE, Guard
from perfnb.sandbox.recorder import Recording
from perfnb.sandbox.resets import Changes, ResetPlan
from perfnb.sandbox.sandbox import Sandbox
from perfnb.sandbox.silence import Silence
from perfnb.sandbox.survey import blockers_of, only_libraries
from perfnb.sandbox.workload import Workload
from perfnb.timing.forked_runner import FreshCopies
from perfnb.timing.instruments import Instruments
from perfnb.timing.local_runner import LocalRunner
from perfnb.timing.observe import STEPS_CALLER, CodeRaised, Observation
from perfnb.timing.runner import RunStopped
from perfnb.timing.stacks import Profiles, finish_capture, watched, why_only_run_is_not_sampled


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
        self._reader = plan.observer.read if plan.observer else None
        self._resets = ResetPlan()
        self._runs: list[RealRun] = []
        self._runners: list[LocalRunner] = []
        self._late_slots: list[range] = []
        """For each run, the slots that were found only after it."""
        self._blockers: list[Reason] = []
        self._hidden: list[Reason] = []
        """Why the next run might change something that the sandbox cannot put back."""
        self._profiles = Profiles(plan.options)
        self._sampled = False
        self._compares = bool(plan.earlier or plan.variants[1:]) and not plan.options.no_compare
        self._shown: Recording | None = None
        """What the latest run showed."""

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
        self._blockers += sandbox.rerun_blockers
        if earlier:
            no_baseline = await self._run_baseline_cell(others.pop(0), prelude)
        for workload in others:
            try:
                await self._run_earlier(workload, None, may_write=True)
            except _NotRun as refusal:
                no_baseline = because(Kind.ONLY_LAST_RAN, refusal.reason, subject=workload.name)
                self._runs, self._runners, self._late_slots = [], [], []
                self._profiles.found.clear()
                break
        tables = self._tables_before_last_run()
        runner, changes = self._runner_for(last, None, is_last=True)
        template = self._make_template(runner)
        await self._run_here(runner, changes, plan.show)
        self._copy_large_inputs_if_needed(template)
        check_memory_to_continue(self._runners, sandbox)
        files = [each.first and each.first.files for each in self._runners]
        for i, run in enumerate(self._runs[:-1]):
            lasting = without_harmless_writes(run.irreversible, files[i], files[i + 1 :], sandbox.walk)
            self._runs[i] = run._replace(irreversible=lasting)
        return FirstRuns(
            Results(sandbox, self._runs, self._reader),
            tuple(self._runners),
            tuple(runner.first for runner in self._runners if runner.first),
            tuple(dict.fromkeys(self._blockers)),
            no_baseline,
            template,
            self._profiles,
            self._sampled,
            tables,
        )

    def _tables_before_last_run(self) -> Checksums:
        is_wanted = (
            self._compares and not self._plan.options.compare and self._runs and not self._runs[0].copy
        )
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
        self._hidden += sandbox.survey.hidden_changes(workload)
        self._hidden += frozen_between(sandbox.walk, workload, self._plan.variants[-1])
        if not repeat:
            self._isolate(*sandbox.survey.unguarded_changes(workload))
        if not sandbox.snapshot_error and (repeat or not self._hidden):
            if not repeat and self._ran_better_in_copy(workload, prelude):
                return None
            runner, changes = self._runner_for(workload, prelude)
            try:
                return await self._run_here(runner, changes, None)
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
                self._blockers += sandbox.walk.blockers
                for effect in (each for each in runner.side_effects() if not can_be_copied([each])):
                    cause = because(Kind.NO_COPY, because(Kind.STOPPED_AFTER_EFFECT, effect))
                    raise _NotRun(stopped.reason, cause) from None
                # A library that guards its calls keeps its files in step with its memory.
                may_write = may_write and stopped.reason.kind is Kind.UNKNOWN_LIBRARY
        blockers = [*filter(None, [sandbox.snapshot_error]), *self._hidden]
        try:
            if obstacle := why_no_real_run_in_copy(blockers):
                raise CopyFailed(obstacle)
            self._run_in_copy(*self._runner_for(workload, prelude), may_write=may_write)
        except CopyFailed as failure:
            raise _NotRun(blockers[0], because(Kind.NO_COPY, failure.reason)) from None

    def _isolate(self, *reasons: Reason) -> None:
        """Earlier variants run in copies from now on. There it shows whether a watched object changes."""
        self._hidden += reasons
        self._blockers += (each for each in reasons if each.kind is not Kind.MAY_CHANGE_UNSAVABLE)

    def _ran_better_in_copy(self, workload: Workload, prelude: Workload | None) -> bool:
        """Try a copy for a run that could be undone here, where that would cost memory, time or a cache."""
        is_tight = could_be_killed(self._sandbox)
        is_slow = self._sandbox.guard_allowance(TIMED_ALLOWANCE) is None
        if (is_tight or is_slow or self._sandbox.walk.cached.at_stake()) and not fork_obstacle():
            try:
                self._run_in_copy(*self._runner_for(workload, prelude), may_write=False)
                return True
            except CopyFailed as failure:
                if is_tight and failure.reason.kind is Kind.COPY_DIED:  # as the kernel would
                    raise _NotRun(LOW_MEMORY) from None
        return False

    def _runner_for(
        self, workload: Workload, prelude: Workload | None, *, is_last: bool = False
    ) -> tuple[LocalRunner, Changes]:
        snapshot = self._sandbox.snapshot
        changes = Changes(snapshot, {}, snapshot.is_output)
        paired = bool(self._runs) or not is_last or not self._plan.needs_samples
        layers = [(self._sandbox, changes)]
        return LocalRunner(
            workload, self._instruments, self._resets, layers, paired=paired, prelude=prelude
        ), changes

    def _make_template(self, last: LocalRunner) -> FreshCopies | None:
        """Fork a template only if it may be needed: while it lives, the real run pays for each page that
        it writes.
        """
        options, error, runners = self._plan.options, self._sandbox.snapshot_error, [*self._runners, last]
        blockers = [*self._blockers, *filter(None, [error])]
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
        others = [each for each in self._blockers if each.kind is not Kind.LARGE_INPUT]
        if others != self._blockers and (others or why_no_times_in_copy(self._sandbox, self._runners)):
            self._blockers = others
            if not others:
                if template:
                    template.close()
                self._instruments.shield.call_exposed(self._sandbox.copy_large_inputs)

    def _run_in_copy(self, runner: LocalRunner, changes: Changes, *, may_write: bool) -> None:
        copy = IsolatedRun(runner, changes, self._sandbox, self._instruments, self._reader)
        found = self._copies.enter_context(closing(copy)).run(may_write=may_write)
        self._blockers += copy.call(_state_only_in_copy, list(sys.modules))
        runner.first, runner.estimate = found.observation, found.observation.untraced_seconds
        runner.used_threads, runner.imported = found.used_threads, found.modules
        changes.modified, changes.warmed = found.modified, found.warmed
        self._resets.add(changes)
        self._blockers += filter(None, (*found.effects, found.observation.gap))
        stand_in = object() if found.returned is None else self._sandbox.snapshot.root(found.returned).get()
        lasting = (
            () if found.is_confined else tuple(each for each in found.effects if not can_be_copied([each]))
        )
        value = stand_in if found.has_result else None
        self._add(
            runner, RealRun(runner.workload, value, {}, frozenset(found.modified), lasting, copy), range(0)
        )

    async def _run_here(
        self, runner: LocalRunner, changes: Changes, show: Callable[[Any], None] | None
    ) -> None:
        """Run a variant in this process. Without ``show`` the run is silent and guarded, and is undone."""
        sandbox, snapshot, workload = self._sandbox, self._sandbox.snapshot, runner.workload
        with sandbox.new_obstacles() as obstacles:
            observing = partial(self._observe, runner, silent=not show)
            value = await (run_with_priority(observing, runner, sandbox) if show else observing())
            if show:  # the value's own repr may take any time
                self._instruments.shield.call_exposed(partial(show, value))
            end = sandbox.checkpoint()
            is_known = not (changes.start or sandbox.checkpoint_error)
            modified = self._resets.learn(self._resets.add(changes), end if is_known else None)
            self._blame_late_state(modified | changes.warmed)
            if not show:
                self._blockers += sandbox.walk.cached.blockers()
                sandbox.walk.cached.drop_new()
            late = range(0) if show and sandbox.checkpoint_error else sandbox.extend(workload)
            if not show:
                sandbox.restore() if sandbox.checkpoint_error else snapshot.move(end, {})
        effects = [*runner.side_effects(), *obstacles]
        self._blockers += filter(None, (*effects, runner.first and runner.first.gap))
        self._hidden += obstacles
        irreversible = (*effects, *sandbox.survey.hidden_changes(workload))
        self._add(
            runner, RealRun(workload, value, end, frozenset(modified), irreversible, shown=self._shown), late
        )
        if show and (sandbox.checkpoint_error or snapshot.uncopied):
            sandbox.abandon()
            for run in self._runs:
                run.end.clear()

    def _add(self, runner: LocalRunner, run: RealRun, late_slots: range) -> None:
        if self._compares and runner.first and not self._plan.options.compare:
            run = run._replace(
                files=written_files(runner.first.files), removed=removed_paths(runner.first.files)
            )
        self._runners.append(runner)
        self._runs.append(run)
        self._late_slots.append(late_slots)

    async def _observe(self, runner: LocalRunner, *, silent: bool) -> Any:
        sandbox, workload, tasks = self._sandbox, runner.workload, user_tasks()
        with Silence() if silent else nullcontext(), ExitStack() as undo:
            is_guarded = silent and not self._plan.options.repeat
            guard = Guard(sandbox.guard_allowance(TIMED_ALLOWANCE)) if is_guarded else None
            if silent or self._runs:
                undo.enter_context(saving_new_modules(sandbox, workload, guard.stop if guard else None))
            await runner.run_prelude(guard)
            capture = self._capture_if_only_run(workload)
            try:
                steps = watched(workload.first, capture) if capture else None
                with workload.recorder.recording() if self._compares else nullcontext() as self._shown:
                    value = await runner.run(self._plan.options.trace, steps, guard, stands=not silent)
                if capture and runner.first:
                    profile = finish_capture(capture, workload.name, 1, runner.first.run.seconds)
                    self._profiles.keep(len(self._runs), profile)
                return value
            finally:
                if capture:
                    capture.close()
                if silent:
                    self._instruments.end_stray_child()
                    for task in user_tasks() - tasks:
                        task.cancel()

    def _capture_if_only_run(self, workload: Workload) -> Capture | None:
        """Start py-spy on the real run, if it gets it.

        Without --once the syscall tracer does: goldens rely on that.
        """
        options, instruments = self._plan.options, self._instruments
        traces = instruments.traces_syscalls
        cannot_rerun = self._sandbox.snapshot_error or (self._blockers and not options.repeat)
        if not options.flamegraph or not (options.once or (cannot_rerun and not traces)):
            return None
        if self._profiles.cause and not self._sampled:
            return None
        if rival := why_only_run_is_not_sampled(options if traces else replace(options, trace=())):
            self._profiles.cause = rival
            return None
        if traces:
            instruments.close_tracer()  # first, since closing withdraws the permission to trace
            instruments.tracer = None
        capture = self._profiles.start_on(workload, STEPS_CALLER)
        self._sampled |= capture is not None
        if traces and not self._sampled:
            instruments.open_tracer()
        return capture

    def _blame_late_state(self, changed: set[int]) -> None:
        """Mark the runs that changed state which they first imported or cached, and so was saved too late."""
        snapshot = self._sandbox.snapshot
        for position, (run, late) in enumerate(zip(self._runs, self._late_slots, strict=True)):
            if touched := [
                index for index in sorted(changed) if index in late and snapshot.slot(index).is_data
            ]:
                reason = Reason(Kind.LATE_STATE, snapshot.root(touched[0]).label)
                self._runs[position] = run._replace(irreversible=(*run.irreversible, reason))


def _state_only_in_copy(results: Results, _run: RealRun, known: Collection[str]) -> list[Reason]:
    """In a copy: the user's modules that its run imported and the caches that it filled, both unsaved."""
    modules = [Reason(Kind.LATE_STATE, name) for name in users_modules_since(set(known))[:1]]
    return [*modules, *results.sandbox.walk.cached.blockers()]
