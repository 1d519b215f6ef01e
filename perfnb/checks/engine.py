"""Running a whole check: set-up, real runs, results, reruns."""

from __future__ import annotations

import time
from dataclasses import replace
from functools import partial

from perfnb.checks.first_runs import FirstRuns, make_first_runs
from perfnb.checks.plan import Outcome, Plan
from perfnb.checks.reruns import RerunAbandoned, Reruns
from perfnb.checks.stopping import DEFAULT_SECONDS, STRETCH_SECONDS, stretch_rounds
from perfnb.checks.summary import Ending, summarise
from perfnb.equivalence.results import unchecked
from perfnb.model.measurement import Outputs
from perfnb.model.reasons import Kind, Reason, because, quoted
from perfnb.render.reasons import explain
from perfnb.sandbox.footprint import busy_workers
from perfnb.sandbox.sandbox import Sandbox
from perfnb.sandbox.silence import Silence
from perfnb.timing.driving import INTERRUPTS
from perfnb.timing.instruments import Instruments
from perfnb.timing.observe import CodeRaised, Probe, observe, run_plainly

_SETTLE_SECONDS = 30.0
_MAX_BLOCKERS_NAMED = 3


async def measure(plan: Plan) -> Outcome:
    """Leaves the program as the set-up and the last variant would. Their exception is a ``CodeRaised``."""
    with Instruments(plan.options) as instruments, Sandbox(plan.options) as sandbox:
        setup_is_repeatable = await _set_up(plan, instruments)
        began = time.perf_counter()
        first = await make_first_runs(plan, sandbox, instruments)
        check = _Check(plan, sandbox, instruments, first)
        ending = await check.run(began)
        last = first.observations[-1]
        gap = last.run.syscalls and last.run.syscalls.gap
        return Outcome(
            summarise(plan, first, ending, instruments.tracer, sandbox.saving_seconds),
            next(iter(last.effects), quoted(gap) if gap else None),
            setup_is_repeatable,
            ending.interrupt,
        )


async def _set_up(plan: Plan, instruments: Instruments) -> bool:
    """Returns whether a later --vs may run it again."""
    if plan.setup is None:
        return False
    if not plan.named:
        await run_plainly(plan.setup.first, instruments.shield)
        return False
    _, seen = await observe(plan.setup.first, plan.setup.codes, Probe(instruments.tracer), instruments.shield)
    return seen.run.syscalls is not None and not seen.gap and not seen.effects


class _Check:
    """What follows the real runs. Whatever happens, the state ends as the last of them left it."""

    def __init__(self, plan: Plan, sandbox: Sandbox, instruments: Instruments, first: FirstRuns) -> None:
        self._plan, self._sandbox, self._instruments, self._first = plan, sandbox, instruments, first
        self._end = first.results.runs[-1].end
        self._seconds = sum(seen.untraced_seconds for seen in first.observations)

    async def run(self, began: float) -> Ending:
        first = self._first
        outputs, interrupt = self._compare()
        plan = self._shown_to_observer()
        silence = Silence(writes_to_descriptors=any(s.wrote_console for s in first.observations), rerun=True)
        reruns = Reruns(plan, self._instruments, silence, began)
        ran_once = self._blocker() or self._too_slow()
        stacks_only = ran_once is not None
        if not interrupt and (not ran_once or self._wants_stacks()):
            try:
                with silence:
                    await self._rerun(reruns, stacks_only=stacks_only)
            except RerunAbandoned as abandoned:
                if stacks_only:
                    first.profiles.cause = f"{explain(abandoned.reason)}; --once gives the only run to py-spy"
                ran_once = ran_once or because(Kind.RERUN_ABANDONED, abandoned.reason)
            except INTERRUPTS as error:
                interrupt = error
            if stacks_only and first.profiles.found and not interrupt:
                reruns.notes.append(
                    "The flamegraph comes from running it again, in silence; that was undone."
                )
        if interrupt and not reruns.samples:
            ran_once = ran_once or Reason(Kind.INTERRUPTED_EARLY)
        return Ending(outputs, reruns, ran_once, interrupt)

    def _compare(self) -> tuple[list[Outputs], BaseException | None]:
        """It runs the user's own ``==``, which may take any time, so an interrupt ends it."""
        results = self._first.results
        if len(results.runs) == 1:
            return [], None
        try:
            return self._instruments.shield.call_exposed(partial(results.compare, self._plan.options)), None
        except KeyboardInterrupt as interrupt:
            self._sandbox.restore(self._end)
            return [unchecked(Reason(Kind.COMPARISON_INTERRUPTED))] * (len(results.runs) - 1), interrupt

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

    def _blocker(self) -> Reason | None:
        """Why a rerun could do harm, or was not asked for."""
        options, blockers = self._plan.options, self._first.rerun_blockers
        if self._instruments.is_forked:
            return Reason(Kind.IN_FORKED_CHILD)
        if options.once:
            return Reason(Kind.ONCE_GIVEN)
        if self._sandbox.snapshot_error or options.repeat or not blockers:
            return self._sandbox.snapshot_error
        return because(Kind.NEEDS_REPEAT, *blockers[:_MAX_BLOCKERS_NAMED])

    def _too_slow(self) -> Reason | None:
        count, limit = len(self._first.runners), self._plan.options.max_seconds
        if limit is None:
            limit = DEFAULT_SECONDS if count == 1 else STRETCH_SECONDS / stretch_rounds(count)
        kind = Kind.RUN_TOO_SLOW if count == 1 else Kind.ROUND_TOO_SLOW
        return Reason(kind, amount=self._seconds, limit=limit) if self._seconds > limit else None

    def _wants_stacks(self) -> bool:
        """Whether a flamegraph is wanted of code that is too slow to time again, but safe to rerun."""
        options = self._plan.options
        is_wanted = options.flamegraph and options.max_seconds is None
        return is_wanted and not self._blocker() and self._seconds <= STRETCH_SECONDS

    async def _rerun(self, reruns: Reruns, *, stacks_only: bool) -> None:
        """Raises ``RerunAbandoned`` or an interrupt."""
        first, instruments, busy = self._first, self._instruments, busy_workers()
        instruments.shield.interrupted = False  # the real run may have swallowed one
        try:
            runners = {runner.workload.name: runner for runner in first.runners}
            await reruns.run(runners, first.profiles, stacks_only=stacks_only)
        except BaseException as failure:
            instruments.end_stray_child()
            self._settle(busy)
            error = failure.error if isinstance(failure, CodeRaised) else failure
            if isinstance(error, (*INTERRUPTS, RerunAbandoned)):
                raise error from None
            kind = Kind.RERUN_RAISED if isinstance(failure, CodeRaised) else Kind.RESET_RAISED
            raise RerunAbandoned(Reason(kind, type(error).__name__, str(error))) from None
        finally:
            instruments.end_stray_child()
            with self._sandbox.new_obstacles() as obstacles:
                self._sandbox.restore(self._end)
            if not self._plan.options.repeat:
                reruns.notes += (
                    f"In a rerun {explain(each)}, which could not be undone." for each in obstacles
                )

    def _settle(self, busy: set[int | None]) -> None:
        """A rerun that was cut short may have left work in a pool, or a lock held."""
        deadline = time.monotonic() + _SETTLE_SECONDS
        while busy_workers() - busy and time.monotonic() < deadline:
            time.sleep(0.01)
        self._sandbox.snapshot.repair(self._end)
