"""The real runs: each variant once, in order, from the same starting state."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import nullcontext
from functools import partial
from typing import Any, NamedTuple

from msgspec.structs import replace

from perfnb.checks.file_writes import without_harmless_writes
from perfnb.checks.low_memory import check_room_to_go_on, run_with_priority
from perfnb.checks.plan import Plan
from perfnb.collect.stacks.capture import Capture
from perfnb.equivalence.results import RealRun, Results
from perfnb.model.reasons import Kind, Reason, because
from perfnb.sandbox.resets import Changes, ResetPlan
from perfnb.sandbox.sandbox import Sandbox, first_blocker
from perfnb.sandbox.silence import Silence
from perfnb.sandbox.snapshot import Checkpoint
from perfnb.sandbox.workload import Workload
from perfnb.timing.instruments import Instruments
from perfnb.timing.local_runner import LocalRunner
from perfnb.timing.observe import STEPS_CALLER, CodeRaised, Observation, run_plainly
from perfnb.timing.stacks import Profiles, finish_capture, rival_for_only_run, watched


class FirstRuns(NamedTuple):
    """What the real runs showed. Each tuple has an item for each variant, the baseline's first."""

    results: Results
    runners: tuple[LocalRunner, ...]
    observations: tuple[Observation, ...]
    rerun_blockers: tuple[Reason, ...]
    """Reasons not to rerun, which --repeat overrides."""
    no_baseline: Reason | None
    """Why the cell that --vs names did not run."""
    profiles: Profiles
    sampled: bool
    """Whether a real run went to py-spy, in place of the syscall tracer."""


async def make_first_runs(plan: Plan, sandbox: Sandbox, instruments: Instruments) -> FirstRuns:
    """Save the state and run the variants. Only the last run is visible, and it is not undone."""
    return await _Sequence(plan, sandbox, instruments).run()


class _Sequence:
    def __init__(self, plan: Plan, sandbox: Sandbox, instruments: Instruments) -> None:
        self._plan, self._sandbox, self._instruments = plan, sandbox, instruments
        self._resets = ResetPlan()
        self._runs: list[RealRun] = []
        self._runners: list[LocalRunner] = []
        self._late_slots: list[range] = []
        """For each run, the slots that were found only after it."""
        self._blockers: list[Reason] = []
        self._profiles = Profiles(plan.options)
        self._sampled = False

    async def run(self) -> FirstRuns:
        plan, sandbox = self._plan, self._sandbox
        earlier, prelude, no_baseline = plan.earlier, plan.earlier_setup, plan.no_baseline
        if earlier and not plan.options.repeat and (blocker := first_blocker(earlier)):
            cause = because(Kind.NEEDS_REPEAT, blocker)
            no_baseline, earlier = because(Kind.BASELINE_NOT_RERUN, cause, subject=earlier.name), None
        if earlier is None or (prelude and first_blocker(prelude)):
            prelude = None
        workloads = [earlier, *plan.variants] if earlier else plan.variants
        self._instruments.shield.call_exposed(
            lambda: sandbox.save(workloads, prelude, undoes_runs=len(workloads) > 1)
        )
        self._blockers += sandbox.rerun_blockers
        if earlier:
            no_baseline = await self._run_earlier(earlier, prelude)
        for workload in plan.variants:
            await self._run(workload, {}, plan.show if workload is plan.variants[-1] else None)
        check_room_to_go_on(self._runners, sandbox)
        files = [runner.first and runner.first.files for runner in self._runners]
        for i, run in enumerate(self._runs[:-1]):
            lasting = without_harmless_writes(run.irreversible, files[i], files[i + 1 :], sandbox.walk)
            self._runs[i] = run._replace(irreversible=lasting)
        return FirstRuns(
            Results(sandbox, self._runs),
            tuple(self._runners),
            tuple(runner.first for runner in self._runners if runner.first),
            tuple(dict.fromkeys(self._blockers)),
            no_baseline,
            self._profiles,
            self._sampled,
        )

    async def _run_earlier(self, workload: Workload, prelude: Workload | None) -> Reason | None:
        """Run another cell as the baseline, or return why it is none. Its failure must not stop this cell."""
        sandbox = self._sandbox
        if sandbox.snapshot_error:
            return because(Kind.BASELINE_NOT_RERUN, sandbox.snapshot_error, subject=workload.name)
        try:
            if prelude:
                with Silence():
                    await run_plainly([prelude.rerun], self._instruments.shield)
            await self._run(workload, sandbox.follow_rebound_names() if prelude else {}, None)
        except CodeRaised as raised:
            sandbox.restore()
            if not isinstance(error := raised.error, Exception):
                raise
            return Reason(Kind.BASELINE_RAISED, workload.name, f"{type(error).__name__} ({error})")
        return None

    async def _run(self, workload: Workload, start: Checkpoint, show: Callable[[Any], None] | None) -> None:
        """Without ``show`` the run is silent, and is undone."""
        sandbox, snapshot = self._sandbox, self._sandbox.snapshot
        changes = Changes(snapshot, start, snapshot.is_output)
        paired = bool(self._runs) or not show or not self._plan.needs_samples
        runner = LocalRunner(workload, self._instruments, self._resets, [(sandbox, changes)], paired=paired)
        with sandbox.new_obstacles() as obstacles:
            observing = partial(self._observe, runner, silent=not show)
            value = await (run_with_priority(observing, runner, sandbox) if show else observing())
            if show:  # the value's own repr may take any time
                self._instruments.shield.call_exposed(partial(show, value))
            end = sandbox.checkpoint()
            is_known = not (start or sandbox.checkpoint_error)
            modified = self._resets.learn(self._resets.add(changes), end if is_known else None)
            self._blame_late_state(modified | changes.warmed)
            self._late_slots.append(
                range(0) if show and sandbox.checkpoint_error else sandbox.extend(workload)
            )
            if not show:
                sandbox.restore() if sandbox.checkpoint_error else snapshot.move(end, {})
        effects = [*runner.side_effects(), *obstacles]
        self._blockers += filter(None, (*effects, runner.first and runner.first.gap))
        irreversible = (*effects, *sandbox.hidden_changes(workload))
        self._runs.append(RealRun(workload, value, end, frozenset(modified), irreversible))
        self._runners.append(runner)
        if show and (sandbox.checkpoint_error or snapshot.uncopied):
            sandbox.abandon()
            for run in self._runs:
                run.end.clear()

    async def _observe(self, runner: LocalRunner, *, silent: bool) -> Any:
        workload = runner.workload
        with Silence() if silent else nullcontext():
            capture = self._capture_if_only_run(workload)
            try:
                value = await runner.run(
                    self._plan.options.trace, watched(workload.first, capture) if capture else None
                )
                if capture and runner.first:
                    profile = finish_capture(capture, workload.name, 1, runner.first.run.seconds)
                    self._profiles.keep(len(self._runs), profile)
                return value
            finally:
                if capture:
                    capture.close()
                if silent:
                    self._instruments.end_stray_child()

    def _capture_if_only_run(self, workload: Workload) -> Capture | None:
        """Without --once the syscall tracer keeps the run, wherever there is one: goldens rely on it."""
        options, instruments = self._plan.options, self._instruments
        traces = instruments.traces_syscalls
        cannot_rerun = self._sandbox.snapshot_error or (self._blockers and not options.repeat)
        if not options.flamegraph or not (options.once or (cannot_rerun and not traces)):
            return None
        if self._profiles.cause and not self._sampled:
            return None
        if rival := rival_for_only_run(options if traces else replace(options, trace=())):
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
        """State that a variant first imported or cached was saved only as that variant left it."""
        snapshot = self._sandbox.snapshot
        for position, (run, late) in enumerate(zip(self._runs, self._late_slots, strict=True)):
            if touched := [
                index for index in sorted(changed) if index in late and snapshot.slot(index).is_data
            ]:
                reason = Reason(Kind.LATE_STATE, snapshot.root(touched[0]).label)
                self._runs[position] = run._replace(irreversible=(*run.irreversible, reason))
