"""Running any configuration from the same starting state, and switching between them cheaply."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from typing import Any, NoReturn

from msgspec import structs

from perfnb import adapters
from perfnb.checks.first_runs import FirstRuns
from perfnb.collect.contention import RunQueueClock
from perfnb.collect.syscalls.tracer import SyscallTracer
from perfnb.model.errors import UsageError
from perfnb.sandbox.interrupts import Shield
from perfnb.sandbox.snapshot import Snapshot
from perfnb.sandbox.static_effects import likely_side_effects
from perfnb.sandbox.workload import Step, Workload
from perfnb.state.slots import MISSING, Binding
from perfnb.timing.observe import CodeRaised, Observation, Probe, observe
from perfnb.timing.sampler import Timing
from perfnb.timing.stopwatch import Device, Stopwatch, Writers
from perfnb.tuning.correctness.uninitialised import dirty_memory
from perfnb.tuning.faults import (
    INTERRUPTS,
    DeviceLost,
    Failed,
    SideEffect,
    described,
    drain_cuda,
    is_sticky,
)
from perfnb.tuning.job import Job
from perfnb.tuning.space import Configuration
from perfnb.tuning.stage import Stage
from perfnb.tuning.steps import guarded, take_steps
from perfnb.tuning.subjects import Subject


class Rig:
    """The user's exceptions arrive as ``Failed``. ``rest`` goes back to the starting state."""

    def __init__(self, job: Job, tracer: SyscallTracer | None, shield: Shield, queue: RunQueueClock) -> None:
        self._job, self.shield, self._queue = job, shield, queue
        self.runs = FirstRuns(structs.replace(job.options, compare=()), tracer, shield)
        self.flush: Callable[[], None] | None = None
        self.setup_effect: str | None = None
        self.last: Stage | None = None
        """The stage whose state is in place."""
        self._timed: set[Stage] = set()
        self._names: dict[int, str] = {}
        self._first_setup = True

    @property
    def snapshot(self) -> Snapshot:
        return self.runs.snapshot

    async def save_state(self) -> None:
        job, walk = self._job, self.runs.walk
        timed, setup = job.subject.timed, job.subject.setup
        for name, values in job.space.axes.items():
            for value in () if isinstance(values, range) else values:
                walk.add_callable(value) if callable(value) else walk.add_object(value, name)
        # What these names hold now is never read, and so need not be saved.
        unread = frozenset(job.space.axes)
        if setup:
            setup = _not_reading(setup, unread)
            unread |= setup.names.overwritten
        timed = _not_reading(timed, unread)
        parameters = [walk.binding(timed.scopes[0], name) for name in job.space.axes if timed.scopes]
        # Of two workloads, neither lets go of its old outputs, which a failed search has to put back.
        workloads = [timed, job.oracle.timed if job.oracle else timed]
        await self.shield.exposed(lambda: self.runs.save_state(workloads, setup))
        self._names = {
            i: slot.name
            for i, slot in enumerate(walk.slots)
            if slot in parameters and isinstance(slot, Binding)
        }
        own_names = job.subject.timed.names.overwritten - unread
        self._outputs = [
            index
            for index, slot in enumerate(walk.slots)
            if isinstance(slot, Binding)
            and slot.name in own_names
            and slot.target is timed.scopes[0]
            and not slot.is_input
        ]

    async def stage(self, configuration: Configuration, subject: Subject | None = None) -> Stage:
        stage = Stage(configuration, subject or self._job.subject)
        await self._set_up(stage)
        return stage

    def adopt_late_state(self) -> None:
        """Take in the modules that a first run imported, and the values that it cached."""
        self.rest()
        self.runs.walk.run()
        self.snapshot.adopt_new_slots()

    async def enter(self, stage: Stage) -> None:
        """Put exactly the stage's starting state in place."""
        if stage.renews and stage.used:
            await self._set_up(stage)
        self._leave_own()
        self.snapshot.restore(stage.armed)
        self.last, stage.used = stage, True
        self._timed.add(stage)

    async def run(
        self,
        stage: Stage,
        around: Callable[[], AbstractContextManager[object]] = nullcontext,
        *,
        learn: bool = True,
    ) -> Any:
        """One checked run, whose state stays in place. A stage's first is watched for side effects."""
        if stage.effect:
            raise SideEffect(stage.effect)
        await self.enter(stage)
        known = set(self.snapshot.obstacles)
        with around():
            value, error, seen = await self._attempt(stage.timed.first, stage.timed, stage.seen)
        if seen:
            stage.seen = seen
            if seen.imported:
                self.snapshot.adopt_settings()
        if error is None and learn:
            self._learn(stage)
        effects = [*self._effects(seen), *(text for text in self.snapshot.obstacles if text not in known)]
        if effects and not self._job.options.repeat:
            stage.effect = effects[0]
        if error is not None:
            self._fail("", error)
        value = value if stage.timed.has_value else None
        if not stage.timed.scopes and inspect.iscoroutine(value):
            value.close()
            raise UsageError("the function returned a coroutine that it never awaited; pass an async def")
        return value

    async def take(self, stage: Stage, runs: int) -> Timing:
        if stage.renews:
            await self._set_up(stage)
        left = self.last.resets if self.last else set()
        for write in (
            *self.snapshot.writers(stage.armed, left | stage.resets),
            *stage.own.writers({}, stage.own_resets),
        ):
            write()
        self.last, stage.used = stage, True
        self._timed.add(stage)
        if stage.stopwatch is None:
            device = Device(stage.seen.gpu.waiters if stage.seen else (), self.flush)
            stage.stopwatch = Stopwatch(
                stage.timed.rerun, self._between(stage), self._queue, device, paired=not stage.renews
            )
        stopwatch = stage.stopwatch
        try:
            timing = await self.shield.exposed(lambda: stopwatch.take(1 if stage.renews else runs))
        except CodeRaised as raised:
            self._fail("", raised.error)
        self._heed_interrupt()
        return timing

    def rest(self) -> None:
        self._leave_own()
        self.snapshot.restore({})
        self.last = None

    def salvage(self) -> None:
        """Put back what can be, without looking at a device that no longer answers."""
        self.snapshot.move(dict.fromkeys(range(len(self.snapshot))), {})

    def release(self, stage: Stage) -> None:
        if stage in self._timed:
            self._timed.discard(stage)
            if not stage.renews:
                stage.own.restore({})
        stage.walk.close()
        for name in ("timed", "walk", "own", "stopwatch"):  # `resets` still says what to undo
            vars(stage).pop(name, None)
        stage.armed = {}

    async def _set_up(self, stage: Stage) -> None:
        subject, params = stage.subject, stage.configuration.params
        steps, made = subject.setup_steps(params), None
        self._timed.discard(stage)
        if steps:
            self.rest()
            subject.bind(params)
        is_new = adapters.made_from_now()
        if steps and subject.setup:
            with dirty_memory():
                made, error, seen = await self._attempt(steps, subject.setup, None, watched=self._first_setup)
            self._first_setup = False
            self.setup_effect = self.setup_effect or next(iter(seen.effects if seen else ()), None)
            if seen and seen.imported:
                self.snapshot.adopt_settings()
            if error is not None:
                self._fail("the set-up raised ", error)
        stage.timed, parts = subject.prepared(params, made)
        # An output's old value must not be there for a run that sets none.
        stage.armed = (
            (self.snapshot.checkpoint() if steps else {})
            | {index: params[name] for index, name in self._names.items() if not (steps and name in parts)}
            | dict.fromkeys(self._outputs, MISSING)
        )
        stage.walk = walk = self.runs.walk.beyond(is_new)
        for label, part in parts.items():
            walk.add_object(part, label, public=not label.startswith("_"))
        walk.run()
        shared = {
            i for i, slot in enumerate(walk.slots) if isinstance(slot, Binding) and self.runs.walk.binds(slot)
        }
        stage.own = Snapshot(walk, shared)
        stage.renews = stage.renews or bool(walk.blockers or walk.too_large or stage.own.uncopied)
        stage.resets |= stage.armed.keys()
        stage.used, stage.stopwatch = False, None
        if steps:
            self.last = stage

    async def _attempt(
        self, steps: Sequence[Step], workload: Workload, before: Observation | None, *, watched: bool = True
    ) -> tuple[Any, BaseException | None, Observation | None]:
        """The value or the error, and unless the code has been seen ``before``, what the tracers saw."""
        errors: list[BaseException] = []
        calls = [guarded(step, errors) for step in steps]
        value, seen = None, None
        try:
            if watched and before is None:
                value, seen = await observe(calls, workload.codes, Probe(self.runs.tracer), self.shield)
            else:
                calls += (
                    guarded(Step(wait, False), errors) for wait in (before.gpu.waiters if before else ())
                )
                values = await self.shield.exposed(lambda: take_steps(calls))
                value = values[len(steps) - 1]
        except CodeRaised as raised:
            raise raised.error from None
        self._heed_interrupt()
        pending = drain_cuda()  # a launch that succeeded may fail later
        return value, errors[0] if errors else pending, seen

    def _effects(self, seen: Observation | None) -> list[str]:
        if seen is None:
            return []
        if seen.run.syscalls is None:
            return [*seen.effects, *likely_side_effects(self.runs.walk, writes_were_seen=seen.saw_writes)]
        gap = seen.run.syscalls.gap
        return [*seen.effects, *([f"side effects may have gone unseen, because {gap}"] if gap else ())]

    def _learn(self, stage: Stage) -> None:
        changed, own_changed = set(self.snapshot.differences(stage.armed)), set(stage.own.differences({}))
        stage.changed = changed - self.snapshot.warmed(changed)
        stage.own_changed = own_changed - stage.own.warmed(own_changed)
        slots = [*map(self.snapshot.slot, stage.changed), *map(stage.own.slot, stage.own_changed)]
        # Caches stay warm, unless data changes too: they might then describe the wrong data.
        cold = any(slot.is_data and not isinstance(slot, Binding) for slot in slots)
        stage.resets |= changed if cold else stage.changed
        stage.own_resets |= own_changed if cold else stage.own_changed
        stage.renews = stage.renews or bool(stage.own.obstacles)
        stage.stopwatch = None

    def _between(self, stage: Stage) -> Writers:
        """What one run changes and the next one reads."""
        inputs = (stage.resets - stage.armed.keys() | stage.changed).difference(self._outputs)
        return [*self.snapshot.writers(stage.armed, inputs), *stage.own.writers({}, stage.own_resets)]

    def _leave_own(self) -> None:
        while self._timed:
            if not (stage := self._timed.pop()).renews:
                stage.own.restore({})

    def _heed_interrupt(self) -> None:
        if self.shield.interrupted and not self._job.awaits:
            raise KeyboardInterrupt  # the user's code caught it

    def _fail(self, prefix: str, error: BaseException) -> NoReturn:
        if isinstance(error, INTERRUPTS):
            raise error from None
        self._heed_interrupt()
        if is_sticky(error):
            raise DeviceLost(described(error)) from None
        drain_cuda()
        self.snapshot.repair({})
        if self.last and not self.last.effect:
            self.rest()  # it may have stopped anywhere
        raise Failed(prefix + described(error), error) from None


def _not_reading(workload: Workload, names: frozenset[str]) -> Workload:
    return replace(workload, names=workload.names._replace(overwritten=workload.names.overwritten | names))
