"""The starting state of some code: saving it, going back to it, and the reasons why that cannot be done."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from itertools import chain, islice
from typing import Any, Self

from perfnb.collect.memory import release_free_pages, resident_bytes
from perfnb.model.errors import UsageError, suggest
from perfnb.model.options import Options
from perfnb.model.reasons import Kind, Reason
from perfnb.sandbox import ambient
from perfnb.sandbox.copy_budget import LOW_MEMORY, CopyBudget
from perfnb.sandbox.lifetimes import cleans_up, conflicts
from perfnb.sandbox.live_iterators import iterated_containers
from perfnb.sandbox.parking import Parking
from perfnb.sandbox.registries import Registered
from perfnb.sandbox.resets import Changes, ResetPlan
from perfnb.sandbox.sharing import find_sharing
from perfnb.sandbox.snapshot import Checkpoint, Snapshot
from perfnb.sandbox.static_effects import outlasting_calls
from perfnb.sandbox.traversal import MAX_OBJECTS
from perfnb.sandbox.walk import Walk
from perfnb.sandbox.walk_limits import OBJECT_BYTES
from perfnb.sandbox.workload import Workload
from perfnb.state.slots import Binding, Guarded, Watched


class Sandbox:
    """A context manager. It holds the user's objects, and lets go of them on leaving."""

    def __init__(self, options: Options, walk: Walk | None = None) -> None:
        self._options = options
        self._copies = CopyBudget(options.copy_limit_bytes)
        self.walk = walk or Walk()
        self.snapshot = Snapshot(Walk(), set())
        self.rerun_blockers: list[Reason] = []
        """Reasons not to rerun that were known before any run. --repeat overrides them."""
        self.snapshot_error: Reason | None = None
        """Why the starting state could not be saved. Nothing overrides this."""
        self.checkpoint_error: Reason | None = None
        """Why what a run left could not be kept."""
        self.libraries_used: frozenset[str] = frozenset()
        """Those with an adapter that the code reaches, and not only through process-wide settings."""
        self.saving_seconds = 0.0
        self._has_background_work = False
        self._resident_at_start = 0
        self._checkpoints: list[Checkpoint] = []
        self._hidden: dict[str, list[Reason]] = {}
        self._unguarded: dict[str, list[Reason]] = {}
        self._registered: Registered | None = None
        self._packages: set[str] = set()
        self._ambient = range(0)
        """The places in the walk of the global state, which is saved whether or not the code reaches it."""
        self._last_plan: ResetPlan | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self.walk.close()
        self.snapshot.close()
        self._checkpoints, self._last_plan = [], None

    # Saving.

    def save(
        self,
        workloads: Sequence[Workload],
        prelude: Workload | None,
        *,
        undoes_runs: bool,
        has_copies: bool = False,
    ) -> None:
        """Save all that the workloads and their ``prelude`` can reach.

        Unless the caller ``undoes_runs``, the first run stands, and state is saved only for reruns.
        One that ``has_copies`` can make those in spite of unknown libraries.
        """
        options, first, skipped = self._options, workloads[0], set[int]()
        began = time.perf_counter()
        self.snapshot_error = _lifetime_conflict(workloads)
        if self.snapshot_error is None and (undoes_runs or not options.once):
            try:
                self._walk_all(workloads, prelude)
                self.snapshot_error = self._reserve(range(len(self.walk.slots)))
                skipped = self._find_shared(first, undoes_runs=undoes_runs)
            except MemoryError:
                self.snapshot_error = LOW_MEMORY
            self._check_compared_names(first)
            self._release_old_outputs(workloads, undoes_runs=undoes_runs)
        may_reset = (
            options.repeat or not self.rerun_blockers or (has_copies and only_libraries(self.rerun_blockers))
        )
        if not undoes_runs and (self.snapshot_error or not may_reset):
            self._packages = self._reached_packages()
            self.walk.close()  # nothing will be put back, so hold on to nothing
            self.walk = Walk()
        if self.snapshot_error:
            skipped |= {i for i, slot in enumerate(self.walk.slots) if not isinstance(slot, Binding)}
        self.snapshot = Snapshot(self.walk, skipped, watches_changes=self._has_background_work)
        self.saving_seconds = time.perf_counter() - began
        errors = list(filter(None, (self.snapshot_error, self.snapshot.uncopied)))
        self._hidden.setdefault(first.name, []).extend(errors)
        self.snapshot_error = self.snapshot.uncopied or self.snapshot_error
        if self.snapshot_error == LOW_MEMORY:
            self._keep_only_names(workloads if undoes_runs else ())
        self._resident_at_start = resident_bytes()

    def extend(self, workload: Workload) -> range:
        """Also save the modules that a run imported and the values that it cached. Returns their slots."""
        known = len(self.snapshot)
        if self.snapshot_error is None:
            self.walk.run()
            self.snapshot_error = self._reserve(range(known, len(self.walk.slots)))
            if self.snapshot_error:
                self._hidden.setdefault(workload.name, []).append(self.snapshot_error)
            else:
                self.snapshot.adopt_new_slots()
        self.snapshot_error = self.snapshot_error or self.snapshot.uncopied
        return range(known, len(self.snapshot))

    def save_imported(self, workload: Workload) -> list[Reason]:
        """In mid-run: save what new modules hold. Returns why the run may now make a change for good."""
        walk, known = self.walk, set(self.walk.blockers)
        unguarded = _unguarded(walk, self.extend(workload))
        hidden = [each for each, hides in walk.blockers.items() if hides and each not in known]
        return [*filter(None, [self.snapshot_error]), *hidden, *outlasting_calls(walk), *unguarded]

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
        inner.rerun_blockers += walk.blockers
        inner.snapshot_error = _too_many_objects(walk) or inner.snapshot.uncopied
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
        """Keep the state as it is for good, since there is no copy of it to come back to."""
        self.checkpoint_error = self.checkpoint_error or self.snapshot.uncopied
        self.snapshot_error = self.snapshot_error or self.checkpoint_error
        self.snapshot.close()

    # Memory.

    @property
    def held_bytes(self) -> int:
        """About what its copies take."""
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
        """Inside, its large copies are on disk, and nothing can be put back. With no room after, they go."""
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
        """Note that the state in place is a start of this plan's, and that only its runs will change it."""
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

    # Why not.

    def reaches(self, package: str) -> bool:
        """Whether the code can reach a module or an object of that top-level package."""
        return package in self._packages or package in self._reached_packages()

    def hidden_changes(self, workload: Workload) -> list[Reason]:
        """Why a run of it may change something that the snapshot does not hold."""
        return list(self._hidden.get(workload.name, ()))

    def unguarded_changes(self, workload: Workload) -> list[Reason]:
        """What a run of it could change for good, which matters only if that run is to be undone."""
        return list(self._unguarded.get(workload.name, ()))

    def guard_allowance(self, seconds: float) -> float | None:
        """No limit, where a library could call unknown code at any point of a run."""
        return None if self._registered and self._registered.any_code() else seconds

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

    def _reached_packages(self) -> set[str]:
        found, skipped = self.walk.reached(), self._ambient
        own = chain(islice(found, skipped.start), islice(found, skipped.stop, None))
        modules = (str(cls.__module__) for cls in set(map(type, own)))
        return {name.partition(".")[0] for name in (*self.walk.libraries, *modules)}

    def _walk_all(self, workloads: Sequence[Workload], prelude: Workload | None) -> None:
        walk = self.walk
        if prelude:
            prelude.add_to(walk)
        for workload in workloads:
            known, first_slot = set(walk.blockers), len(walk.slots) if workload is not workloads[0] else 0
            workload.add_to(walk)
            walk.run()
            self._unguarded[workload.name] = _unguarded(walk, range(first_slot, len(walk.slots)))
            hidden = [each for each, hides in walk.blockers.items() if hides and each not in known]
            self._hidden.setdefault(workload.name, []).extend(hidden + outlasting_calls(walk))
        self.libraries_used = frozenset(walk.code.packages)
        self._registered = Registered(self.libraries_used)
        compiled = [Reason(Kind.UNKNOWN_LIBRARY, each) for each in self._registered.compiled_packages()]
        self._hidden[workloads[0].name] += compiled
        self.rerun_blockers += (*walk.blockers, *compiled)
        first = len(walk.reached())
        ambient.add_random_state(walk)
        ambient.add_settings(walk)
        walk.run()
        self._ambient = range(first, len(walk.reached()))

    def _find_shared(self, first: Workload, *, undoes_runs: bool) -> set[int]:
        """The slots that a thread, a task or a callback can change. They are left alone."""
        shared, self._has_background_work = find_sharing(self.walk)
        reasons = [Reason(Kind.SHARED_STATE, self.walk.roots[min(shared)].label)] if shared else []
        reasons += iterated_containers(self.walk) if undoes_runs else ()
        self.rerun_blockers += reasons
        self._hidden[first.name] += reasons
        return shared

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
        """`f = open(...)` closes the file that `f` held, and must do so under a check too."""
        for name in frozenset.intersection(*(workload.names.overwritten for workload in workloads)):
            for scope in workloads[0].scopes:
                binding = self.walk.binding(scope, name)
                binding.forgets = not binding.is_input and (not undoes_runs or cleans_up(scope.get(name)))

    def _reserve(self, slots: Iterable[int]) -> Reason | None:
        """Count a copy of these slots against the limit, or return why there is no room for it."""
        if error := _too_many_objects(self.walk):
            return error
        needed = self._size(slots)
        if not (error := self._copies.excess(needed, Kind.INPUTS_TOO_LARGE)):
            self._copies.spent += needed
        return error

    def _size(self, slots: Iterable[int]) -> int:
        return sum(self.walk.slots[index].nbytes for index in slots)


def blockers_of(workload: Workload) -> list[Reason]:
    """Why the workload could not be rerun, found without saving anything."""
    walk = Walk()
    try:
        workload.add_to(walk)
        walk.run()
        return list(walk.blockers)
    finally:
        walk.close()


def only_libraries(blockers: Iterable[Reason]) -> bool:
    """Whether all the state is saved, except what unknown libraries keep for themselves."""
    return all(each.kind is Kind.UNKNOWN_LIBRARY for each in blockers)


def _unguarded(walk: Walk, slots: Iterable[int]) -> list[Reason]:
    reasons = (
        Reason(Kind.MAY_CHANGE_UNSAVABLE, walk.roots[index].label, slot.what, memory=slot.obstacle_memory)
        for index in slots
        if isinstance(slot := walk.slots[index], Watched) and not isinstance(slot, Guarded)
    )
    return [*dict.fromkeys(reasons), *walk.code.additions()]


def _too_many_objects(walk: Walk) -> Reason | None:
    if walk.is_short_of_memory:
        return LOW_MEMORY
    return Reason(Kind.TOO_MANY_OBJECTS, limit=MAX_OBJECTS) if walk.too_large else None


def _lifetime_conflict(workloads: Sequence[Workload]) -> Reason | None:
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
