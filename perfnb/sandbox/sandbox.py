"""The starting state of some code: saving it, and going back to it."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from itertools import islice
from typing import Any, Self

from perfnb.collect.memory import release_free_pages, resident_bytes
from perfnb.model.errors import UsageError, suggest
from perfnb.model.options import Options
from perfnb.model.reasons import Kind, Reason
from perfnb.sandbox.copy_budget import LOW_MEMORY, CopyBudget
from perfnb.sandbox.lifetimes import cleans_up
from perfnb.sandbox.parking import Parking
from perfnb.sandbox.resets import Changes, ResetPlan
from perfnb.sandbox.snapshot import Checkpoint, Snapshot
from perfnb.sandbox.survey import (
    Survey,
    hidden_since,
    lifetime_conflict,
    only_libraries,
    too_many_objects,
    unguarded,
)
from perfnb.sandbox.uncopied import stand_ins
from perfnb.sandbox.walk import Walk
from perfnb.sandbox.walk_limits import OBJECT_BYTES
from perfnb.sandbox.workload import Workload
from perfnb.state.slots import Binding, Slot


class Sandbox:
    """Saves and restores the state that code can reach.

    As a context manager, it releases the objects on exit.
    """

    def __init__(self, options: Options, walk: Walk | None = None) -> None:
        self._options = options
        self._copies = CopyBudget(options.copy_limit_bytes)
        self.walk = walk or Walk()
        self.snapshot = Snapshot(Walk(), set())
        self.survey = Survey()
        self.snapshot_error: Reason | None = None
        """Why the starting state could not be saved. Nothing overrides this."""
        self.checkpoint_error: Reason | None = None
        """Why what a run left could not be kept."""
        self.saving_seconds = 0.0
        self._resident_at_start = 0
        self._checkpoints: list[Checkpoint] = []
        self._uncopied: dict[int, Slot] = {}
        """By index, the slots of the large inputs that have stand-ins."""
        self._last_plan: ResetPlan | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self.walk.close()
        self.snapshot.close()
        self._checkpoints, self._uncopied, self._last_plan = [], {}, None

    # Saving.

    def save(
        self,
        workloads: Sequence[Workload],
        prelude: Workload | None,
        *,
        undoes_runs: bool,
        has_copies: bool = False,
        prefers_copies: bool = False,
    ) -> None:
        """Save all that the workloads and their ``prelude`` can reach.

        Unless the caller ``undoes_runs``, the first run is kept, and state is saved only for reruns. A caller
        that ``has_copies`` can rerun in a fork, in spite of unknown libraries.
        One that also ``prefers_copies`` makes them there to spare a copy of a very large input.
        """
        options, first, skipped = self._options, workloads[0], set[int]()
        began = time.perf_counter()
        self.snapshot_error = lifetime_conflict(workloads)
        if self.snapshot_error is None and (undoes_runs or not options.once):
            try:
                self.survey.walk_all(self.walk, workloads, prelude)
                skipped = self.survey.find_shared(self.walk, first, undoes_runs=undoes_runs)
                if has_copies and prefers_copies and not (undoes_runs or options.repeat):
                    self._leave_large_inputs()
                self.snapshot_error = self._reserve(range(len(self.walk.slots)))
            except MemoryError:
                self.snapshot_error = LOW_MEMORY
            self._check_compared_names(first)
            self._release_old_outputs(workloads, undoes_runs=undoes_runs)
        may_reset = (
            options.repeat
            or not self.rerun_blockers
            or (has_copies and (self._uncopied or only_libraries(self.rerun_blockers)))
        )
        if not undoes_runs and (self.snapshot_error or not may_reset):
            self.survey.packages(self.walk)
            self.walk.close()  # nothing will be put back, so hold on to nothing
            self.walk = Walk()
        if self.snapshot_error:
            skipped |= {i for i, slot in enumerate(self.walk.slots) if not isinstance(slot, Binding)}
        self.snapshot = Snapshot(self.walk, skipped, watches_changes=self.survey.has_background_work)
        self.saving_seconds = time.perf_counter() - began
        self.survey.note_hidden(first, filter(None, (self.snapshot_error, self.snapshot.uncopied)))
        self.snapshot_error = self.snapshot.uncopied or self.snapshot_error
        if self.snapshot_error == LOW_MEMORY:
            self._keep_only_names(workloads if undoes_runs else ())
        self._resident_at_start = resident_bytes()

    def copy_large_inputs(self) -> None:
        """After the real run, where no fork can rerun it after all: save what was left uncopied."""
        for index, slot in self._uncopied.items() if not self.snapshot_error else ():
            self.walk.slots[index] = slot
        self.snapshot_error = self.snapshot_error or self._reserve(self._uncopied)
        if not self.snapshot_error:
            self.snapshot.read_again(self._uncopied)
            self.snapshot_error = self.snapshot.uncopied
        if self.snapshot_error:
            self.snapshot.close()

    def extend(self, workload: Workload) -> range:
        """Also save the modules that a run imported and the values that it cached. Returns their slots."""
        known = len(self.snapshot)
        if self.snapshot_error is None:
            self.walk.run()
            self.snapshot_error = self._reserve(range(known, len(self.walk.slots)))
            if self.snapshot_error:
                self.survey.note_hidden(workload, [self.snapshot_error])
            else:
                self.snapshot.adopt_new_slots()
        self.snapshot_error = self.snapshot_error or self.snapshot.uncopied
        return range(known, len(self.snapshot))

    def save_imported(self, workload: Workload) -> list[Reason]:
        """During a run, save what new modules hold.

        Returns why the run may now make an irreversible change.
        """
        walk, known = self.walk, set(self.walk.blockers)
        lasting = unguarded(walk, self.extend(workload))
        return [*filter(None, [self.snapshot_error]), *hidden_since(walk, known), *lasting]

    def follow_rebound_names(self) -> Checkpoint:
        """After a prelude has run: also save what its names hold now, and return the state that it left."""
        self.walk.follow_rebound_names()
        self.walk.run()
        self.snapshot.adopt_new_slots()
        return self.snapshot.checkpoint()

    def nested(self, objects: Mapping[str, Any], is_new: Callable[[Any], bool]) -> Sandbox:
        """A sandbox for what these objects hold beyond this one. ``is_new`` picks among unnamed ones."""
        inner = Sandbox(self._options, self.walk.beyond(is_new))
        walk = inner.walk
        for label, value in objects.items():
            walk.add_object(value, label, public=not label.startswith("_"))
        walk.run()
        ours = {i for i, slot in enumerate(walk.slots) if isinstance(slot, Binding) and self.walk.binds(slot)}
        inner.snapshot = Snapshot(walk, ours)
        inner.survey.rerun_blockers += walk.blockers
        inner.snapshot_error = too_many_objects(walk) or inner.snapshot.uncopied
        return inner

    def checkpoint(self) -> Checkpoint:
        """Copy what a run has changed. Past the copy limit it is empty, and sets ``checkpoint_error``."""
        snapshot, copies = self.snapshot, self._copies
        saved = filter(snapshot.saves, range(len(snapshot)))
        if not self.checkpoint_error and copies.excess(self._size(saved), Kind.CHANGES_TOO_LARGE):
            self.checkpoint_error = copies.excess(
                self._size(snapshot.differences({})), Kind.CHANGES_TOO_LARGE
            )
        if self.checkpoint_error:
            return {}
        end = snapshot.checkpoint()
        copies.spent += self._size(end)
        self._checkpoints.append(end)
        return end

    def abandon(self) -> None:
        """Leave the current state as it is permanently, since there is no copy of it to come back to."""
        self.checkpoint_error = self.checkpoint_error or self.snapshot.uncopied
        self.snapshot_error = self.snapshot_error or self.checkpoint_error
        self.snapshot.close()

    # Memory.

    @property
    def held_bytes(self) -> int:
        """The approximate size of its copies."""
        return self._copies.spent + len(self.snapshot) * OBJECT_BYTES

    @property
    def held_device_bytes(self) -> int:
        saved = filter(self.snapshot.saves, range(len(self.snapshot)))
        return sum(self.snapshot.slot(index).device_bytes for index in saved)

    def grown_bytes(self) -> int:
        """How much the process has grown since the state was saved."""
        return resident_bytes() - self._resident_at_start

    @contextmanager
    def parked(self) -> Iterator[None]:
        """Move large copies to disk within this context, so nothing can be restored.

        They are dropped if no longer fit.
        """
        with ExitStack() as undo:
            parking = Parking(undo)
            parking.park([self.snapshot.states, *self._checkpoints], self.walk.slots)
            release_free_pages()
            try:
                yield
            finally:
                try:
                    parking.bring_back()
                except (MemoryError, OSError):
                    self.release()

    def release(self) -> None:
        """Give all its memory back. While the last real run is under way, another thread may call this."""
        self.snapshot_error = self.checkpoint_error = LOW_MEMORY
        for end in self._checkpoints:
            end.clear()
        self.close()
        release_free_pages()

    # Putting state back.

    def restore(self, checkpoint: Checkpoint | None = None) -> None:
        """Go to the checkpoint, or to the start, from any state."""
        self.snapshot.restore(checkpoint or {})

    def hand_to(self, plan: ResetPlan) -> None:
        """Record that the current state is a start for this plan, and that only its runs will change it."""
        self._last_plan = plan

    def reset(self, plan: ResetPlan, changes: Changes) -> None:
        """Go to the start of ``changes`` quickly, by writing only what the plans know to change."""
        snapshot, last, self._last_plan = self.snapshot, self._last_plan, plan
        if last is None or last is plan:
            writers = plan.before(changes)
        else:
            writers = snapshot.writers(changes.start, last.stale(snapshot) | plan.stale(snapshot))
        for write in writers:
            write()

    def salvage(self) -> None:
        """Put back what can be, without looking at a device that no longer answers."""
        self.snapshot.move(dict.fromkeys(range(len(self.snapshot))), {})

    # Obstacles to restoring.

    @property
    def rerun_blockers(self) -> list[Reason]:
        return self.survey.rerun_blockers

    def reaches(self, package: str) -> bool:
        """Whether the code can reach a module or an object of that top-level package."""
        return package in self.survey.packages(self.walk)

    def guard_allowance(self, seconds: float) -> float | None:
        """The time that the guard may add: unlimited if a library could call unknown code at any point."""
        return None if self.survey.may_call_any_code() else seconds

    @contextmanager
    def new_obstacles(self) -> Iterator[list[Reason]]:
        """Yields a list. On leaving it holds what was found meanwhile that cannot be put back."""
        found: list[Reason] = []
        obstacles, blockers = len(self.snapshot.obstacles), len(self.walk.blockers)
        try:
            yield found
        finally:
            found += islice(self.snapshot.obstacles, obstacles, None)
            found += islice(self.walk.blockers, blockers, None)

    def _leave_large_inputs(self) -> None:
        walk = self.walk
        found = stand_ins(walk, self.survey.packages(walk)) if only_libraries(self.rerun_blockers) else {}
        for index, stand_in in found.items():
            self._uncopied[index], walk.slots[index] = walk.slots[index], stand_in
        if found:
            self.rerun_blockers.append(Reason(Kind.LARGE_INPUT, walk.roots[min(found)].label))

    def _keep_only_names(self, workloads: Sequence[Workload]) -> None:
        self.close()
        self.walk, self._copies.spent = Walk(), 0
        for workload in workloads:
            workload.add_to(self.walk)
        self.snapshot = Snapshot(self.walk, set())
        release_free_pages()

    def _check_compared_names(self, first: Workload) -> None:
        for name in () if first.scopes or self.snapshot_error else self._options.compare:
            if name not in self.walk.named:
                raise UsageError(
                    f"compare: the functions use no variable {name!r}{suggest(name, self.walk.named)}"
                )

    def _release_old_outputs(self, workloads: Sequence[Workload], *, undoes_runs: bool) -> None:
        """Release output names' old values as a plain run would: `f = open(...)` closes the old file."""
        for name in frozenset.intersection(*(workload.names.overwritten for workload in workloads)):
            for scope in workloads[0].scopes:
                binding = self.walk.binding(scope, name)
                binding.forgets = not binding.is_input and (not undoes_runs or cleans_up(scope.get(name)))

    def _reserve(self, slots: Iterable[int]) -> Reason | None:
        """Count a copy of these slots against the limit, or return why there is no room for it."""
        if error := too_many_objects(self.walk):
            return error
        needed = self._size(slots)
        if not (error := self._copies.excess(needed, Kind.INPUTS_TOO_LARGE)):
            self._copies.spent += needed
        return error

    def _size(self, slots: Iterable[int]) -> int:
        return sum(self.walk.slots[index].nbytes for index in slots)
