"""Setting up one configuration, and running and timing it from its starting state."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import replace
from functools import partial
from typing import Any, NoReturn, Self

from perfnb import adapters
from perfnb.checks.warm_caches import find_cache
from perfnb.model.exceptions import described
from perfnb.model.gpu import GpuTrace
from perfnb.model.measurement import WarmCache
from perfnb.model.reasons import Kind, Reason, because
from perfnb.poisoning.buffers import Buffer, Key, buffers_in, columns_in
from perfnb.poisoning.entries import Entries, entries_in
from perfnb.poisoning.uninitialised import dirty_memory
from perfnb.sandbox.recorder import Recording
from perfnb.sandbox.resets import Changes, ResetPlan
from perfnb.sandbox.sandbox import Sandbox
from perfnb.sandbox.snapshot import Checkpoint
from perfnb.sandbox.workload import Workload
from perfnb.state.slots import MISSING
from perfnb.timing.driving import INTERRUPTS
from perfnb.timing.local_runner import LocalRunner
from perfnb.timing.observe import CodeRaised, Observation, Probe, observe, run_plainly
from perfnb.timing.runner import RunStopped, Timing
from perfnb.tuning.errors import Failed, SideEffect
from perfnb.tuning.faults import DeviceLost, drain_cuda, is_sticky
from perfnb.tuning.shared_state import SharedState
from perfnb.tuning.space import Configuration
from perfnb.tuning.subjects import Subject
from perfnb.tuning.trial_watch import ORACLE, TimedOut, TrialLost


class ConfigurationRunner:
    """One configuration, with what its set-up made. The user's exceptions arrive as ``Failed``."""

    own: Sandbox
    """What the set-up made."""
    timed: Workload
    start: Checkpoint
    """The shared state as the set-up left it."""

    def __init__(
        self, shared: SharedState, configuration: Configuration, subject: Subject | None = None
    ) -> None:
        """It is of no use until ``set_up`` has been awaited."""
        self.configuration, self.subject = configuration, subject or shared.job.subject
        self.sandbox = shared.sandbox
        self.changed: set[int] = set()
        self.own_changed: set[int] = set()
        """The slots of ``sandbox`` and of ``own`` that its last checked run changed."""
        self.shown = Recording()
        """What its last checked run previewed."""
        self.first: Observation | None = None
        self.effect: Reason | None = None
        """The side effect for which it may not run again."""
        self._shared = shared
        is_oracle = self.subject is shared.job.oracle
        self._index = ORACLE if is_oracle else shared.watch.index_of(configuration.position)
        self._local: LocalRunner | None = None
        self._plan = ResetPlan()
        self._changes = Changes(self.sandbox.snapshot, {}, shared.outputs.__contains__)
        self._renews = False
        """Whether ``own`` cannot be restored, so that every run needs a set-up of its own."""
        self._is_used = False

    @property
    def estimate(self) -> float | None:
        return self.first.untraced_seconds if self.first else None

    @property
    def nbytes(self) -> int:
        """About what keeping it set up costs."""
        sizes = (slot.nbytes or getattr(slot.target, "nbytes", 0) for slot in self.own.walk.slots)
        return 2 * sum(size for size in sizes if isinstance(size, int))

    @property
    def kernel_gap(self) -> str:
        """Why the device's clock last gave no reading of it."""
        how = self._local and self._local.kernels_timed
        return how.gap if how else ""

    @property
    def attributes(self) -> set[str]:
        return self.sandbox.walk.attributes

    def buffers(self) -> dict[Key, Buffer]:
        """Those that a set-up makes anew for each configuration are known by their names."""
        shared, own = (self.sandbox.snapshot, self.changed), (self.own.snapshot, self.own_changed)
        found: dict[Key, Buffer] = {("", index): buffer for index, buffer in buffers_in(*shared)}
        counts = Counter[str]()
        for _, buffer in buffers_in(*own):
            counts[buffer.root.label] += 1
            found[buffer.root.label, counts[buffer.root.label]] = buffer
        columns = dict([*columns_in(*shared), *columns_in(*own)])
        named = self.sandbox.walk.strings | self.attributes
        return found | {
            key: buffer
            for key, buffer in columns.items()
            if not buffer.access.is_coded or buffer.column in named
        }

    def entries(self) -> list[Entries]:
        snapshot = self.sandbox.snapshot
        changed = sorted(index for index in self.changed - self.start.keys() if not snapshot.is_output(index))
        slots = (
            (slot, snapshot.root(index)) for index in changed for slot in snapshot.changed_members(index)
        )
        walk = self.sandbox.walk
        return entries_in(slots, walk.code.stored_attributes, walk.strings)

    async def set_up(self) -> Self:
        """Run the set-up, and save what it made and changed as this configuration's starting state."""
        shared, params = self._shared, self.configuration.params
        has_setup = self.subject.setup is not None
        if self._local:
            shared.touched.discard(self.own)
            self.own.close()
        if has_setup:
            shared.restore()
            self.subject.bind(params)
        is_new = adapters.made_from_now()
        self.timed, parts = self.subject.prepared(params, await self._run_setup() if has_setup else None)
        self.start = self.sandbox.snapshot.checkpoint() if has_setup else {}
        self.start |= {index: params[name] for index, name in shared.parameters.items() if name not in parts}
        self.start |= dict.fromkeys(shared.outputs, MISSING)  # or a run that sets none would inherit one
        self.own = own = self.sandbox.nested(parts, is_new)
        self._renews |= bool(own.rerun_blockers or own.snapshot_error)
        self._plan, self._is_used = ResetPlan(), False
        # All its runs see the same set-up, so what that changed is no reason to empty caches between them.
        self._changes = self._plan.add(replace(self._changes, start={}))
        self._changes.start = self.start
        layers = [(self.sandbox, self._changes), (own, self._plan.add(Changes(own.snapshot, {}, _never)))]
        self._local = LocalRunner(
            self.timed,
            shared.instruments,
            self._plan,
            layers,
            paired=not self._renews,
            awaits=shared.job.awaits,
        )
        self._local.first = self.first
        if has_setup:
            shared.current = self.configuration
            self.sandbox.hand_to(self._plan)
        return self

    async def enter(self) -> None:
        """Put exactly its starting state in place."""
        if self._renews and self._is_used:
            await self.set_up()
        self._shared.restore(self.start)
        self._mark_used()
        self.sandbox.hand_to(self._plan)

    async def run(
        self, around: Callable[[], AbstractContextManager[object]] = nullcontext, *, learn: bool = True
    ) -> Any:
        """One checked run, whose state stays in place. The first is watched for side effects."""
        if self.effect:
            raise SideEffect(self.effect)
        await self.enter()
        local, is_first, value, error = self._local, self.first is None, None, None
        assert local
        guard = self._shared.guard_for_first_run() if is_first else None
        with self.sandbox.new_obstacles() as obstacles:
            with self.watched(), around(), self.timed.recorder.recording() as self.shown:
                try:
                    value = await local.run(guard=guard)
                except CodeRaised as raised:
                    error = raised.error
                except RunStopped as stopped:
                    self._undo_stopped_run(stopped.reason)
                self.first, error = local.first, self._outcome(error)
            if error is None and learn:
                self.changed, self.own_changed = local.learn()
                self._renews |= bool(self.own.snapshot.obstacles)
        if is_first:
            self._shared.files.add_read(self.first)
        effects = [*local.side_effects(), self.first.gap] if is_first and self.first else []
        if not self._shared.job.options.repeat:
            obstacles = self._shared.watch.obstacles(obstacles)
            self.effect = next(filter(None, (*effects, *obstacles, guard.stopped if guard else None)), None)
        if is_first and self.first and self.first.unfinished:  # --repeat would not make its time true
            self.effect = because(Kind.UNFINISHED, self.first.unfinished)
        if error is not None:
            self._fail(Kind.RAISED, error)
        if is_first:
            self._shared.watch.note_first_run(self._index, local)
        return value

    async def time(self, runs: int) -> Timing:
        if self._renews:
            await self.set_up()
        assert self._local
        self._local.kernel_timing = None if self._renews else self._shared.kernel_timing
        self._mark_used()
        with self.watched():
            timing = await self._local.time(1 if self._renews else runs)
        self._raise_swallowed_interrupt()
        self._shared.on_progress("timing")
        return timing

    async def trace_gpu(self) -> GpuTrace | str:
        """What a rerun gives its devices to do, or why that is not known."""
        await self.enter()
        probe, shield = Probe(None, ("gpu",)), self._shared.instruments.shield
        with self.watched():
            return (await observe([self.timed.rerun], self.timed.codes, probe, shield))[1].gpu.trace

    async def warm_cache(self, seconds: float) -> WarmCache | None:
        """The cache that answers its timed runs, which take so many ``seconds`` each."""
        if self._renews or not self._local:
            return None
        await self.enter()
        with self.watched():
            time_cold = partial(self._local.time_cold, everywhere=self._local.uses_unknown_library)
            return await find_cache(self._local, time_cold, seconds)

    @contextmanager
    def watched(self) -> Iterator[None]:
        """Around the user's code, which has only so long. Code that was lost before is not run again."""
        watch = self._shared.watch
        if reason := watch.lost.get(self._index):
            raise Failed(reason, TrialLost())
        try:
            with watch.step(self._index):
                yield
        except CodeRaised as raised:
            self._fail(Kind.RAISED, raised.error)
        except TimedOut as late:
            self._fail(Kind.RAISED, late)

    def release(self) -> None:
        """Let go of what the set-up made. Its configuration and its first run stay known."""
        if self._local:
            if self.own in self._shared.touched:
                self._shared.touched.remove(self.own)
                self.own.restore()
            self.own.close()
            self._local, self.timed = None, self.subject.timed
            self.start, self._plan = {}, ResetPlan()
            self._changes = replace(self._changes, start={})

    def _undo_stopped_run(self, reason: Reason) -> NoReturn:
        self.effect = reason
        self.sandbox.snapshot.repair({})
        self._shared.restore()
        raise SideEffect(reason) from None

    def _mark_used(self) -> None:
        self._shared.current, self._is_used = self.configuration, True
        if not self._renews:
            self._shared.touched.add(self.own)

    async def _run_setup(self) -> Any:
        shared, setup, made, error = self._shared, self.subject.setup, None, None
        steps, instruments = self.subject.setup_steps(self.configuration.params), shared.instruments
        assert setup
        with self.watched(), dirty_memory():
            seen = None
            try:
                if shared.setup and (self._local or not shared.files.depend_on_set_up):
                    made = await run_plainly(steps, instruments.shield)
                else:
                    probe = Probe(instruments.tracer, has_gpu=not instruments.in_copy)
                    made, seen = await observe(steps, setup.codes, probe, instruments.shield)
            except CodeRaised as raised:
                error, seen = raised.error, raised.observation
            error = self._outcome(error)
        shared.setup = shared.setup or seen
        shared.files.depend_on_set_up |= shared.files.add_read(seen)
        if seen and seen.imported:
            self.sandbox.snapshot.adopt_settings()
        if error is not None:
            self._fail(Kind.SETUP_RAISED, error)
        return made

    def _outcome(self, error: BaseException | None) -> BaseException | None:
        """Raise an interrupt, and return the run's error. A launch that succeeded may fail later."""
        if isinstance(error, INTERRUPTS):
            raise error from None
        self._raise_swallowed_interrupt()
        pending = drain_cuda()
        return pending if error is None else error

    def _raise_swallowed_interrupt(self) -> None:
        self._shared.instruments.shield.raise_if_swallowed(awaits=self._shared.job.awaits)

    def _fail(self, kind: Kind, error: BaseException) -> NoReturn:
        if isinstance(error, INTERRUPTS):
            raise error from None
        self._raise_swallowed_interrupt()
        if is_sticky(error):
            raise DeviceLost(described(error)) from None
        drain_cuda()
        self.sandbox.snapshot.repair({})
        if not self.effect:
            self._shared.restore()  # it may have stopped anywhere
        if isinstance(error, TimedOut):
            self._shared.watch.lost[self._index] = error.reason
            raise Failed(error.reason, TrialLost()) from None
        raise Failed(Reason(kind, detail=described(error)), error) from None


def _never(index: int) -> bool:
    return False
