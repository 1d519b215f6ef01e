"""The real runs: each variant once, in order, from the same starting state."""

from __future__ import annotations

import inspect
import os
import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from msgspec.structs import replace

from perfnb.checks.stack_sampling import Profiles, rival_for_only_run, watched
from perfnb.collect.stacks.capture import Capture
from perfnb.collect.syscalls.tracer import SyscallTracer
from perfnb.model.errors import UsageError, suggest
from perfnb.model.options import Options
from perfnb.sandbox import ambient
from perfnb.sandbox.copy_budget import CopyBudget
from perfnb.sandbox.interrupts import Shield
from perfnb.sandbox.lifetimes import cleans_up, conflicts
from perfnb.sandbox.sharing import shared_slots
from perfnb.sandbox.silence import Silence
from perfnb.sandbox.snapshot import Checkpoint, Snapshot
from perfnb.sandbox.static_effects import likely_side_effects, opens_raw_descriptors
from perfnb.sandbox.walk import MAX_OBJECTS, Walk
from perfnb.sandbox.workload import Workload
from perfnb.state.slots import Binding, Slot
from perfnb.timing.observe import STEPS_CALLER, CodeRaised, Observation, Probe, observe, run_plainly


@dataclass
class Ran:
    """A variant's real run."""

    workload: Workload
    value: Any
    seen: Observation
    start: Checkpoint
    end: Checkpoint
    changed: set[int]
    warmed: set[int]
    irreversible: list[str]
    late: range
    """The slots that were found only after this run."""


@dataclass
class FirstRuns:
    options: Options
    tracer: SyscallTracer | None
    shield: Shield
    walk: Walk = field(default_factory=Walk)
    variants: list[Ran] = field(default_factory=list)
    doubts: list[str] = field(default_factory=list)
    """Reasons not to rerun, which --repeat overrides."""
    unsaved: str | None = None
    """Why the state could not be saved at all. Nothing overrides this."""
    unkept: str | None = None
    """Why what the variants left was not kept. Their results cannot then be compared."""
    saving_seconds: float = 0.0
    _unseen_changes: dict[str, list[str]] = field(default_factory=dict)
    sampled: bool = False
    """Whether a real run went to py-spy, in place of the syscall tracer."""

    def __post_init__(self) -> None:
        self.profiles = Profiles(self.options)
        self._pid = os.getpid()
        self._copies = CopyBudget(self.options.copy_limit_bytes)

    @property
    def is_forked(self) -> bool:
        """Whether this is a child that the code forked, and that has come back into perfnb."""
        return os.getpid() != self._pid

    def end_stray_child(self) -> None:
        """After a run that is undone, a child would go on as a second copy of the whole program."""
        if self.is_forked:
            os._exit(0)

    async def save_state(self, workloads: Sequence[Workload], prelude: Workload | None) -> None:
        skipped: set[int] = set()
        began = time.perf_counter()
        self.unsaved = _lifetime_conflict(workloads)
        if self.unsaved is None and (len(workloads) > 1 or not self.options.once):
            self._walk_all(workloads, prelude)
            self.unsaved = self._too_much(self.walk.slots)
            skipped = self._leave_shared_alone(workloads[0])
            self._check_compared_names(workloads)
            self._let_go_of_old_outputs(workloads)
        if len(workloads) == 1 and (self.unsaved or (self.doubts and not self.options.repeat)):
            self.walk.close()  # nothing will be put back, so hold on to nothing
            self.walk = Walk()
        if self.unsaved:
            skipped |= {i for i, slot in enumerate(self.walk.slots) if not isinstance(slot, Binding)}
            self._unseen_changes.setdefault(workloads[0].name, []).append(self.unsaved)
        self.snapshot = Snapshot(self.walk, skipped)
        self.saving_seconds = time.perf_counter() - began
        if self.snapshot.uncopied:
            self._unseen_changes[workloads[0].name].append(self.snapshot.uncopied)
            self.unsaved = self.snapshot.uncopied

    async def run_earlier(self, workload: Workload, prelude: Workload | None) -> BaseException | None:
        """Run another cell as the baseline. Its failure is returned: it must not stop this cell."""
        try:
            if prelude:
                with Silence():
                    await run_plainly([prelude.rerun], self.shield)
                self.walk.follow_rebound_names()
                self.walk.run()
                self.snapshot.adopt_new_slots()
            await self.run(workload, start=self.snapshot.checkpoint() if prelude else None)
        except CodeRaised as raised:
            self.snapshot.restore({})
            if not isinstance(raised.error, Exception):
                raise
            return raised.error
        return None

    async def run(
        self, workload: Workload, show: Callable[[Any], None] | None = None, start: Checkpoint | None = None
    ) -> None:
        """Run one variant. Only the last is given ``show``: it is visible, and it is not undone."""
        known, known_blockers = set(self.snapshot.obstacles), set(self.walk.blockers)
        with nullcontext() if show else Silence():
            try:
                value, seen = await self._observe(workload)
            finally:
                if not show:
                    self.end_stray_child()
        value = value if workload.has_value else None
        if not workload.scopes and inspect.iscoroutine(value):
            value.close()
            raise UsageError(
                f"{workload.name!r} returned a coroutine that it never awaited; pass an async def"
            )
        if show:
            await self.shield.exposed(partial(_shown, show, value))
        if seen.imported:
            self.snapshot.adopt_settings()
        end = self._checkpoint()
        changed = set(self.snapshot.differences(start or {}) if start or self.unkept else end)
        self._blame_late_state(changed)
        saved = len(self.snapshot)
        if self.unsaved is None and not (show and self.unkept):
            self.walk.run()  # modules that it imported, and values that it cached
            self.unsaved = self._too_much(self.walk.slots[saved:])
            if self.unsaved:
                self._unseen_changes.setdefault(workload.name, []).append(self.unsaved)
            else:
                self.snapshot.adopt_new_slots()
        self.unsaved = self.unsaved or self.snapshot.uncopied
        effects = [*seen.effects, *self._suspected(seen)]
        effects += (text for text in self.snapshot.obstacles if text not in known)
        effects += (text for text in self.walk.blockers if text not in known_blockers)
        self.doubts += effects
        if seen.run.syscalls and seen.run.syscalls.gap:
            self.doubts.append(f"side effects may have gone unseen, because {seen.run.syscalls.gap}")
        irreversible = effects + self._unseen_changes.get(workload.name, [])
        warmed = self.snapshot.warmed(changed)
        late = range(saved, len(self.snapshot))
        self.variants.append(
            Ran(workload, value, seen, start or {}, end, changed, warmed, irreversible, late)
        )
        if not show:
            known = set(self.snapshot.obstacles)
            if self.unkept:
                self.snapshot.restore({})
            else:
                self.snapshot.move(end, {})
            stuck = [text for text in self.snapshot.obstacles if text not in known]
            irreversible += stuck
            self.doubts += stuck
        elif self.unkept or self.snapshot.uncopied:
            self.unkept = self.unkept or self.snapshot.uncopied
            self.unsaved = self.unsaved or self.unkept
            self._keep_nothing()

    async def _observe(self, workload: Workload) -> tuple[Any, Observation]:
        capture = self._capture_if_only_run(workload)
        try:
            steps = watched(workload.first, capture) if capture else workload.first
            probe = Probe(self.tracer, self.options.trace)
            value, seen = await observe(steps, workload.codes, probe, self.shield)
            if capture:
                self.profiles.keep(len(self.variants), workload.name, capture, 1, seen.run.seconds)
            return value, seen
        finally:
            if capture:
                capture.close()

    def _capture_if_only_run(self, workload: Workload) -> Capture | None:
        """Without --once the syscall tracer keeps the run, wherever there is one: goldens rely on it."""
        options, traces = self.options, self.tracer is not None and not self.tracer.obstacle
        cannot_rerun = self.unsaved or (self.doubts and not options.repeat)
        if not options.flamegraph or not (options.once or (cannot_rerun and not traces)):
            return None
        if self.profiles.cause and not self.sampled:
            return None
        if rival := rival_for_only_run(options if traces else replace(options, trace=())):
            self.profiles.cause = rival
            return None
        if self.tracer and traces:
            self.tracer.close()  # first, since closing withdraws the permission to trace
            self.tracer = None
        capture = self.profiles.start_on(workload, STEPS_CALLER)
        self.sampled |= capture is not None
        if traces and not self.sampled:
            self.tracer = SyscallTracer(options.trace_limit)
        return capture

    def _blame_late_state(self, changed: set[int]) -> None:
        """State that a variant first imported or cached was saved only as that variant left it."""
        for ran in self.variants:
            touched = [
                index for index in sorted(changed) if index in ran.late and self.snapshot.slot(index).is_data
            ]
            if touched:
                label = self.snapshot.root(touched[0]).label
                ran.irreversible.append(
                    f"it first imported or cached `{label}`, so its state before is unknown"
                )

    def _let_go_of_old_outputs(self, workloads: Sequence[Workload]) -> None:
        """`f = open(...)` closes the file that `f` held, and must do so under a check too."""
        for name in frozenset.intersection(*(workload.names.overwritten for workload in workloads)):
            for scope in workloads[0].scopes:
                binding = self.walk.binding(scope, name)
                binding.forgets = not binding.is_input and (len(workloads) == 1 or cleans_up(scope.get(name)))

    def _check_compared_names(self, workloads: Sequence[Workload]) -> None:
        for name in () if workloads[0].scopes else self.options.compare:
            if name not in self.walk.named:
                raise UsageError(
                    f"compare: the functions use no variable {name!r}{suggest(name, self.walk.named)}"
                )

    def _walk_all(self, workloads: Sequence[Workload], prelude: Workload | None) -> None:
        if prelude:
            prelude.add_to(self.walk)
        for workload in workloads:
            known = set(self.walk.blockers)
            workload.add_to(self.walk)
            self.walk.run()
            unseen = [text for text, hides in self.walk.blockers.items() if hides and text not in known]
            self._unseen_changes[workload.name] = unseen
        self.doubts += self.walk.blockers
        ambient.add_random_state(self.walk)
        ambient.add_settings(self.walk)
        self.walk.run()

    def _leave_shared_alone(self, baseline: Workload) -> set[int]:
        shared = shared_slots(self.walk)
        if shared:
            label = self.walk.roots[min(shared)].label
            self.doubts.append(f"another thread or task can change `{label}`")
            self._unseen_changes[baseline.name].append(self.doubts[-1])
        return shared

    def _too_much(self, slots: Sequence[Slot]) -> str | None:
        if self.walk.too_large:
            return f"it can reach more than {MAX_OBJECTS:,} objects, too many to save"
        needed = sum(slot.nbytes for slot in slots)
        if excess := self._copies.excess(needed):
            return f"saving its inputs {excess} (raise --copy-limit, or make the arrays read-only)"
        self._copies.spent += needed
        return None

    def _checkpoint(self) -> Checkpoint:
        """What a run changed is copied again, as it left it. That counts against the limit too."""
        snapshot, copies = self.snapshot, self._copies

        def size(indexes: Iterable[int]) -> int:
            return sum(snapshot.slot(index).nbytes for index in indexes)

        if not self.unkept and copies.excess(size(filter(snapshot.saves, range(len(snapshot))))):
            excess = copies.excess(size(snapshot.differences({})))
            self.unkept = excess and f"saving its inputs and its changes {excess} (raise --copy-limit)"
        if self.unkept:
            return {}
        end = snapshot.checkpoint()
        copies.spent += size(end)
        return end

    def _keep_nothing(self) -> None:
        """With no copy of the last variant's state to come back to, nothing may leave that state."""
        self.snapshot = Snapshot(self.walk, set(range(len(self.walk.slots))))
        for ran in self.variants:
            ran.end.clear()

    def _suspected(self, seen: Observation) -> list[str]:
        found = [] if seen.run.syscalls else likely_side_effects(self.walk, writes_were_seen=seen.saw_writes)
        if seen.opened_descriptors and opens_raw_descriptors(self.walk):
            found.append("it left a file descriptor open")
        return found


async def _shown(show: Callable[[Any], None], value: Any) -> None:
    """The value's own ``repr`` may take any time, so this must be open to interrupts."""
    show(value)


def _lifetime_conflict(workloads: Sequence[Workload]) -> str | None:
    found = (
        conflict
        for workload in workloads
        for scope in workload.scopes
        for conflict in conflicts(
            scope,
            *(names - workload.names.overwritten for names in (workload.names.resized, workload.names.bound)),
        )
    )
    return next(found, None)
