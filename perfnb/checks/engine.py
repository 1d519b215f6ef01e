"""Running a whole check: set-up, real runs, results, reruns."""

from __future__ import annotations

import time
from collections.abc import Sequence
from contextlib import ExitStack, closing
from dataclasses import replace
from functools import partial

from msgspec import structs

from perfnb.checks.earlier_checks import recall_caches
from perfnb.checks.first_runs import FirstRuns, make_first_runs
from perfnb.checks.past_runs import past_run
from perfnb.checks.placement import (
    can_be_copied,
    open_copies,
    why_no_times_in_copy,
    with_repeat_advice,
)
from perfnb.checks.plan import Outcome, Plan
from perfnb.checks.reruns import Reruns
from perfnb.checks.stale_answers import StaleAnswers, without_agreement
from perfnb.checks.stopping import STRETCH_SECONDS
from perfnb.checks.summary import Ending, summarise
from perfnb.checks.time_allowed import too_slow
from perfnb.equivalence.comparing import compare_runs
from perfnb.equivalence.frozen import unchecked
from perfnb.forking.copy import CopyFailed
from perfnb.model.exceptions import described
from perfnb.model.measurement import Outputs, Place
from perfnb.model.reasons import Kind, Reason, because, quoted
from perfnb.render.reasons import explain
from perfnb.sandbox.footprint import busy_workers
from perfnb.sandbox.sandbox import Sandbox
from perfnb.sandbox.silence import Silence
from perfnb.timing.driving import INTERRUPTS
from perfnb.timing.forked_runner import ForkedRunner
from perfnb.timing.instruments import Instruments
from perfnb.timing.observe import CodeRaised, Probe, observe, run_plainly
from perfnb.timing.runner import RerunAbandoned, RunStopped
from perfnb.timing.unfinished import holds_within, pools_are_busy

_SETTLE_SECONDS = 30.0
_MAX_BLOCKERS_NAMED = 3
_SAME_ANYWHERE = (Kind.UNFINISHED, Kind.RUN_TOO_SLOW, Kind.ROUND_TOO_SLOW)
_EXPLAINED = (Kind.NEEDS_REPEAT, Kind.SEVERAL, *_SAME_ANYWHERE)


async def measure(plan: Plan) -> Outcome:
    """Run a check, leaving the state as the set-up and the last variant would.

    Their exception is ``CodeRaised``.
    """
    with Instruments(plan.options) as instruments, Sandbox(plan.options) as sandbox, ExitStack() as copies:
        setup_is_repeatable = await _set_up(plan, instruments)
        began = time.perf_counter()
        first = await make_first_runs(plan, sandbox, instruments, copies)
        past = past_run(first.results, first.results.runs[-1]) if plan.named else None
        ending = await _Check(plan, sandbox, instruments, first, began).run()
        last = first.observations[-1]
        gap = last.run.syscalls and last.run.syscalls.gap
        measurement = summarise(plan, first, ending, instruments.tracer, sandbox.saving_seconds)
        return Outcome(
            structs.replace(measurement, gpu_load=instruments.gpu_load.result()),
            next(iter(last.effects), quoted(gap) if gap else None),
            setup_is_repeatable,
            ending.interrupt,
            past,
        )


async def _set_up(plan: Plan, instruments: Instruments) -> bool:
    """Run the set-up, and return whether a later --vs may run it again."""
    if plan.setup is None:
        return False
    if not plan.named:
        await run_plainly(plan.setup.first, instruments.shield)
        return False
    _, seen = await observe(plan.setup.first, plan.setup.codes, Probe(instruments.tracer), instruments.shield)
    return seen.run.syscalls is not None and not seen.gap and not seen.effects


class _Check:
    """The steps after the real runs. Whatever happens, the state ends as the last real run left it."""

    def __init__(
        self, plan: Plan, sandbox: Sandbox, instruments: Instruments, first: FirstRuns, began: float
    ) -> None:
        self._plan, self._sandbox, self._instruments, self._first = plan, sandbox, instruments, first
        self._began, self._end = began, first.results.runs[-1].end
        self._seconds = sum(seen.untraced_seconds for seen in first.observations)
        self._reruns = Reruns(plan, instruments, first.observations, None, began)
        self._place: Place = "kernel"
        self._cause: Reason | None = None

    async def run(self) -> Ending:
        first, error = self._first, self._sandbox.snapshot_error
        outputs, interrupt = self._compare()
        self._plan = self._shown_to_observer()
        overridden = self._plan.options.repeat and not error
        blockers = [] if overridden else [*filter(None, [error]), *first.rerun_blockers]
        ran_once = self._forbidden(blockers)
        stacks_only = not ran_once and self._wants_only_stacks()
        ran_once = ran_once or self._too_slow()
        if not interrupt and (not ran_once or stacks_only):
            try:
                await self._rerun(blockers, stacks_only=stacks_only)
            except RerunAbandoned as abandoned:
                if stacks_only:
                    first.profiles.cause = (
                        f"{explain(abandoned.reason)}; add --once to profile the first run instead"
                    )
                is_explained = abandoned.reason.kind in _EXPLAINED
                ran_once = ran_once or (
                    abandoned.reason if is_explained else because(Kind.RERUN_ABANDONED, abandoned.reason)
                )
            except INTERRUPTS as raised:
                interrupt = raised
                self._reruns.keep_real_lines()
            if stacks_only and first.profiles.found and not interrupt:
                self._reruns.notes.append(
                    "The flamegraph comes from an extra run, whose output was hidden and whose changes "
                    "were undone."
                )
        recall_caches(self._plan.setup, first.results, self._reruns)
        if interrupt and not self._reruns.samples:
            ran_once = ran_once or Reason(Kind.INTERRUPTED_EARLY)
        if outputs and not interrupt:
            outputs, interrupt = await self._without_stale_answers(outputs, has_reruns=not ran_once)
        return Ending(outputs, self._reruns, ran_once, interrupt, self._place, self._cause)

    def _compare(self) -> tuple[list[Outputs], BaseException | None]:
        """Compare the results.

        That runs the user's own ``==``, which may take any time, so it is interruptible.
        """
        results = self._first.results
        if len(results.runs) == 1:
            return [], None
        try:
            return self._instruments.shield.call_exposed(
                partial(compare_runs, results, self._plan.options)
            ), None
        except KeyboardInterrupt as interrupt:
            return [unchecked(Reason(Kind.COMPARISON_INTERRUPTED))] * (len(results.runs) - 1), interrupt
        finally:  # reading can change an object, as it reorders an LRU cache
            self._sandbox.restore(self._end)

    async def _without_stale_answers(
        self, outputs: list[Outputs], *, has_reruns: bool
    ) -> tuple[list[Outputs], BaseException | None]:
        """Reject agreement on inherited answers.

        It comes last: only the reruns show that more runs are safe.
        """
        stale = StaleAnswers(self._plan, self._sandbox, self._instruments, self._first)
        may_rerun = not (self._plan.options.once or self._instruments.is_forked or self._too_slow())
        try:
            self._reruns.notes += stale.notes()
            reran_here = has_reruns and self._place == "kernel"
            return await stale.checked(outputs, may_rerun=may_rerun, reran_here=reran_here), None
        except INTERRUPTS as interrupt:
            return without_agreement(outputs, Reason(Kind.COMPARISON_INTERRUPTED)), interrupt

    def _shown_to_observer(self) -> Plan:
        plan = self._plan
        if plan.observer is None:
            return plan
        look = partial(plan.observer.after_real_runs, self._first.results, plan.options)
        try:
            return replace(plan, options=self._instruments.shield.call_exposed(look))
        except KeyboardInterrupt:
            self._sandbox.restore(self._end)
            raise

    def _forbidden(self, blockers: Sequence[Reason]) -> Reason | None:
        """Why there is no rerun at all: it could do harm, its time would be untrue, or none is wanted."""
        if self._instruments.is_forked:
            return Reason(Kind.IN_FORKED_CHILD)
        if self._plan.options.once:
            return Reason(Kind.ONCE_GIVEN)
        for unfinished in filter(None, (seen.unfinished for seen in self._first.observations)):
            return because(Kind.UNFINISHED, unfinished)
        if lasting := [each for each in blockers if not can_be_copied([each])]:
            error = self._sandbox.snapshot_error
            return (
                error
                if error in lasting
                else with_repeat_advice(*filter(None, [error]), *lasting[:_MAX_BLOCKERS_NAMED])
            )
        obstacle = why_no_times_in_copy(self._sandbox, self._first.runners) if blockers else None
        return _without_copy(blockers, obstacle) if obstacle else None

    def _too_slow(self) -> Reason | None:
        return too_slow(self._plan, [seen.untraced_seconds for seen in self._first.observations])

    def _wants_only_stacks(self) -> bool:
        """Whether a flamegraph is wanted of code that is too slow to time again."""
        options = self._plan.options
        is_wanted = options.flamegraph and options.max_seconds is None
        return is_wanted and self._too_slow() is not None and self._seconds <= STRETCH_SECONDS

    async def _rerun(self, blockers: Sequence[Reason], *, stacks_only: bool) -> None:
        """Rerun in the kernel if nothing prevents it, and otherwise in forked copies.

        Raises ``RerunAbandoned`` or an interrupt.
        """
        first, instruments = self._first, self._instruments
        instruments.shield.interrupted = False  # the real run may have swallowed one
        printed = any(seen.wrote_console for seen in first.observations)
        if not blockers:
            silence = Silence(writes_to_descriptors=printed, rerun=True)
            try:
                with silence:
                    await self._rerun_here(silence, stacks_only=stacks_only)
                printed = silence.dropped
            except RunStopped as stopped:
                blockers = [stopped.reason]
                if reason := self._forbidden(blockers):
                    raise RerunAbandoned(reason) from None
        if blockers:
            await self._rerun_in_copies(blockers, stacks_only=stacks_only)
        if printed and not stacks_only and (not blockers or instruments.traces_syscalls):
            self._reruns.notes.append(
                "Output is hidden in reruns, so only the first run's figures include the cost of printing."
            )

    async def _rerun_in_copies(self, blockers: Sequence[Reason], *, stacks_only: bool) -> None:
        first, instruments = self._first, self._instruments
        self._reruns = Reruns(self._plan, instruments, first.observations, None, self._began)
        try:
            opening = partial(
                open_copies, blockers, first.results, first.runners, instruments, first.template
            )
            with closing(instruments.shield.call_blocking(opening)) as copies:
                self._place = "fresh copies" if copies is first.template else "copy"
                self._cause = blockers[0]
                if first.template and copies is first.template:
                    self._reruns.warm_factors = first.template.warm_factors
                runners = {
                    local.workload.name: ForkedRunner(index, local, copies, instruments)
                    for index, local in enumerate(first.runners)
                }
                await self._reruns.run(runners, first.profiles, stacks_only=stacks_only)
                await self._reruns.find_lines(first.runners)
                await self._reruns.look_for_caches(
                    first.runners, [each.time_cold for each in runners.values()]
                )
        except (CopyFailed, RerunAbandoned) as failure:
            if failure.reason.kind in _SAME_ANYWHERE:
                raise
            raise RerunAbandoned(_without_copy(blockers, failure.reason)) from None

    async def _rerun_here(self, silence: Silence, *, stacks_only: bool) -> None:
        first, instruments, busy = self._first, self._instruments, busy_workers()
        were_idle = not pools_are_busy()
        self._sandbox.walk.cached.mark()
        self._reruns = reruns = Reruns(self._plan, instruments, first.observations, silence, self._began)
        try:
            runners = {runner.workload.name: runner for runner in first.runners}
            await reruns.run(runners, first.profiles, stacks_only=stacks_only)
            await reruns.find_lines(first.runners)
            await reruns.look_for_caches(first.runners, [each.time_cold for each in first.runners])
            if len(runners) > 1 and any(seen.effects for seen in first.observations):
                first.runners[-1].reset()  # the rounds are shuffled, and files must end as the last one's
                await first.runners[-1].run()
        except BaseException as failure:
            instruments.end_stray_child()
            self._settle(busy)
            error = failure.error if isinstance(failure, CodeRaised) else failure
            if isinstance(error, (*INTERRUPTS, RerunAbandoned)):
                raise error from None
            kind = Kind.RERUN_RAISED if isinstance(failure, CodeRaised) else Kind.RESET_RAISED
            raise RerunAbandoned(Reason(kind, detail=described(error))) from None
        finally:
            instruments.end_stray_child()
            if were_idle:  # no later cell is to queue behind a rerun's jobs
                holds_within(_SETTLE_SECONDS, lambda: not pools_are_busy())
            if len(first.runners) > 1:
                self._sandbox.walk.cached.drop_new()
            with self._sandbox.new_obstacles() as obstacles:
                self._sandbox.restore(self._end)
            if not self._plan.options.repeat:
                reruns.notes += (
                    f"In a rerun {explain(each)}, which could not be undone." for each in obstacles
                )

    def _settle(self, busy: set[int | None]) -> None:
        """Wait for what a rerun that was cut short may have left: work in a pool, or a held lock."""
        holds_within(_SETTLE_SECONDS, lambda: not busy_workers() - busy)
        self._sandbox.snapshot.repair(self._end)


def _without_copy(blockers: Sequence[Reason], obstacle: Reason) -> Reason:
    return with_repeat_advice(*blockers[: _MAX_BLOCKERS_NAMED - 1], because(Kind.NO_COPY, obstacle))
