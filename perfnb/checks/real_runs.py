"""Making one real run at a time, in the kernel or in a forked copy, and keeping what each showed."""

from __future__ import annotations

import sys
from collections.abc import Callable, Collection
from contextlib import ExitStack, closing, nullcontext
from functools import partial
from typing import Any

from msgspec.structs import replace

from perfnb.checks.isolated_run import IsolatedRun
from perfnb.checks.low_memory import (
    run_with_priority,
)
from perfnb.checks.placement import (
    can_be_copied,
)
from perfnb.checks.plan import Plan
from perfnb.collect.stacks.capture import Capture
from perfnb.equivalence.results import RealRun, Results
from perfnb.equivalence.written import removed_paths, written_files
from perfnb.model.reasons import Kind, Reason
from perfnb.sandbox.first_imports import saving_new_modules, users_modules_since
from perfnb.sandbox.footprint import user_tasks
from perfnb.sandbox.guard import TIMED_ALLOWANCE, Guard
from perfnb.sandbox.recorder import Recording
from perfnb.sandbox.resets import Changes, ResetPlan
from perfnb.sandbox.sandbox import Sandbox
from perfnb.sandbox.silence import Silence
from perfnb.sandbox.workload import Workload
from perfnb.timing.instruments import Instruments
from perfnb.timing.local_runner import LocalRunner
from perfnb.timing.observe import STEPS_CALLER
from perfnb.timing.stacks import Profiles, finish_capture, watched, why_only_run_is_not_sampled


class RealRuns:
    def __init__(self, plan: Plan, sandbox: Sandbox, instruments: Instruments, copies: ExitStack) -> None:
        self._plan, self._sandbox, self._instruments, self._copies = plan, sandbox, instruments, copies
        self.reader = plan.observer.read if plan.observer else None
        self._resets = ResetPlan()
        self.runs: list[RealRun] = []
        self.runners: list[LocalRunner] = []
        self._late_slots: list[range] = []
        """For each run, the slots that were found only after it."""
        self.blockers: list[Reason] = []
        self.hidden: list[Reason] = []
        """Why the next run might change something that the sandbox cannot put back."""
        self.profiles = Profiles(plan.options)
        self.sampled = False
        self.compares = bool(plan.earlier or plan.variants[1:]) and not plan.options.no_compare
        self._shown: Recording | None = None
        """What the latest run showed."""

    def forget(self) -> None:
        """Drop the runs so far, which will be compared with nothing."""
        self.runs, self.runners, self._late_slots = [], [], []
        self.profiles.found.clear()

    def runner_for(
        self, workload: Workload, prelude: Workload | None, *, is_last: bool = False
    ) -> tuple[LocalRunner, Changes]:
        snapshot = self._sandbox.snapshot
        changes = Changes(snapshot, {}, snapshot.is_output)
        paired = bool(self.runs) or not is_last or not self._plan.needs_samples
        layers = [(self._sandbox, changes)]
        return LocalRunner(
            workload, self._instruments, self._resets, layers, paired=paired, prelude=prelude
        ), changes

    def run_in_copy(self, runner: LocalRunner, changes: Changes, *, may_write: bool) -> None:
        copy = IsolatedRun(runner, changes, self._sandbox, self._instruments, self.reader)
        found = self._copies.enter_context(closing(copy)).run(may_write=may_write)
        self.blockers += copy.call(_state_only_in_copy, list(sys.modules))
        runner.first, runner.estimate = found.observation, found.observation.untraced_seconds
        runner.used_threads, runner.imported = found.used_threads, found.modules
        changes.modified, changes.warmed = found.modified, found.warmed
        self._resets.add(changes)
        self.blockers += filter(None, (*found.effects, found.observation.gap))
        stand_in = object() if found.returned is None else self._sandbox.snapshot.root(found.returned).get()
        lasting = (
            () if found.is_confined else tuple(each for each in found.effects if not can_be_copied([each]))
        )
        value = stand_in if found.has_result else None
        self._add(
            runner, RealRun(runner.workload, value, {}, frozenset(found.modified), lasting, copy), range(0)
        )

    async def run_here(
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
                self.blockers += sandbox.walk.cached.blockers()
                sandbox.walk.cached.drop_new()
            late = range(0) if show and sandbox.checkpoint_error else sandbox.extend(workload)
            if not show:
                sandbox.restore() if sandbox.checkpoint_error else snapshot.move(end, {})
        effects = [*runner.side_effects(), *obstacles]
        self.blockers += filter(None, (*effects, runner.first and runner.first.gap))
        self.hidden += obstacles
        irreversible = (*effects, *sandbox.survey.hidden_changes(workload))
        self._add(
            runner, RealRun(workload, value, end, frozenset(modified), irreversible, shown=self._shown), late
        )
        if show and (sandbox.checkpoint_error or snapshot.uncopied):
            sandbox.abandon()
            for run in self.runs:
                run.end.clear()

    def _add(self, runner: LocalRunner, run: RealRun, late_slots: range) -> None:
        if self.compares and runner.first and not self._plan.options.compare:
            run = run._replace(
                files=written_files(runner.first.files), removed=removed_paths(runner.first.files)
            )
        self.runners.append(runner)
        self.runs.append(run)
        self._late_slots.append(late_slots)

    async def _observe(self, runner: LocalRunner, *, silent: bool) -> Any:
        sandbox, workload, tasks = self._sandbox, runner.workload, user_tasks()
        with Silence() if silent else nullcontext(), ExitStack() as undo:
            is_guarded = silent and not self._plan.options.repeat
            guard = Guard(sandbox.guard_allowance(TIMED_ALLOWANCE)) if is_guarded else None
            if silent or self.runs:
                undo.enter_context(saving_new_modules(sandbox, workload, guard.stop if guard else None))
            await runner.run_prelude(guard)
            capture = self._capture_if_only_run(workload)
            try:
                steps = watched(workload.first, capture) if capture else None
                with workload.recorder.recording() if self.compares else nullcontext() as self._shown:
                    value = await runner.run(self._plan.options.trace, steps, guard, stands=not silent)
                if capture and runner.first:
                    profile = finish_capture(capture, workload.name, 1, runner.first.run.seconds)
                    self.profiles.keep(len(self.runs), profile)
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
        cannot_rerun = self._sandbox.snapshot_error or (self.blockers and not options.repeat)
        if not options.flamegraph or not (options.once or (cannot_rerun and not traces)):
            return None
        if self.profiles.cause and not self.sampled:
            return None
        if rival := why_only_run_is_not_sampled(options if traces else replace(options, trace=())):
            self.profiles.cause = rival
            return None
        if traces:
            instruments.close_tracer()  # first, since closing withdraws the permission to trace
            instruments.tracer = None
        capture = self.profiles.start_on(workload, STEPS_CALLER)
        self.sampled |= capture is not None
        if traces and not self.sampled:
            instruments.open_tracer()
        return capture

    def _blame_late_state(self, changed: set[int]) -> None:
        """Mark the runs that changed state which they first imported or cached, and so was saved too late."""
        snapshot = self._sandbox.snapshot
        for position, (run, late) in enumerate(zip(self.runs, self._late_slots, strict=True)):
            if touched := [
                index for index in sorted(changed) if index in late and snapshot.slot(index).is_data
            ]:
                reason = Reason(Kind.LATE_STATE, snapshot.root(touched[0]).label)
                self.runs[position] = run._replace(irreversible=(*run.irreversible, reason))


def _state_only_in_copy(results: Results, _run: RealRun, known: Collection[str]) -> list[Reason]:
    """In a copy: the user's modules that its run imported and the caches that it filled, both unsaved."""
    modules = [Reason(Kind.LATE_STATE, name) for name in users_modules_since(set(known))[:1]]
    return [*modules, *results.sandbox.walk.cached.blockers()]
