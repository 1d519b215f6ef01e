"""What some code can reach, and what in it stands in the way of undoing a run. It saves nothing."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from itertools import chain, islice

from perfnb.model.reasons import Kind, Reason
from perfnb.sandbox import ambient
from perfnb.sandbox.copy_budget import LOW_MEMORY
from perfnb.sandbox.lifetimes import conflicts
from perfnb.sandbox.live_iterators import iterated_containers
from perfnb.sandbox.registries import Registered
from perfnb.sandbox.sharing import find_sharing
from perfnb.sandbox.static_effects import outlasting_calls
from perfnb.sandbox.traversal import MAX_OBJECTS
from perfnb.sandbox.walk import Walk
from perfnb.sandbox.workload import Workload
from perfnb.state.slots import Guarded, Watched


class Survey:
    """What stands in the way of undoing a run.

    The user's objects stay with the walk, and are not held here.
    """

    def __init__(self) -> None:
        self.rerun_blockers: list[Reason] = []
        """Reasons not to rerun that were known before any run. --repeat overrides them."""
        self.libraries_used: frozenset[str] = frozenset()
        """The libraries with an adapter that the code reaches, other than through process-wide settings."""
        self.has_background_work = False
        self._hidden: dict[str, list[Reason]] = {}
        self._unguarded: dict[str, list[Reason]] = {}
        self._registered: Registered | None = None
        self._packages: set[str] = set()
        self._looked_at = 0
        """How many of the walk's objects ``_packages`` covers."""
        self._ambient = range(0)
        """The places in the walk of the global state, which is saved whether or not the code reaches it."""
        self._ambient_libraries: set[str] = set()
        """What only that state leads to, as the call that ``torch.manual_seed`` queues for CUDA does."""

    def walk_all(self, walk: Walk, workloads: Sequence[Workload], prelude: Workload | None) -> None:
        if prelude:
            prelude.add_to(walk)
        for workload in workloads:
            known, first_slot = set(walk.blockers), len(walk.slots) if workload is not workloads[0] else 0
            workload.add_to(walk)
            walk.run()
            self._unguarded[workload.name] = unguarded(walk, range(first_slot, len(walk.slots)))
            self.note_hidden(workload, hidden_since(walk, known))
        self.libraries_used = frozenset(walk.code.packages)
        self._registered = Registered(self.libraries_used)
        compiled = [Reason(Kind.UNKNOWN_LIBRARY, each) for each in self._registered.compiled_packages()]
        self.note_hidden(workloads[0], compiled)
        self.rerun_blockers += (*walk.blockers, *compiled)
        first, named = len(walk.reached()), set(walk.libraries)
        ambient.add_random_state(walk)
        ambient.add_settings(walk)
        walk.run()
        self._ambient, self._ambient_libraries = range(first, len(walk.reached())), walk.libraries - named

    def find_shared(self, walk: Walk, first: Workload, *, undoes_runs: bool) -> set[int]:
        """The slots that a thread, a task or a callback can change. They are to be left alone."""
        shared, self.has_background_work = find_sharing(walk)
        reasons = [Reason(Kind.SHARED_STATE, walk.roots[min(shared)].label)] if shared else []
        reasons += iterated_containers(walk) if undoes_runs else ()
        self.rerun_blockers += reasons
        self.note_hidden(first, reasons)
        return shared

    def note_hidden(self, workload: Workload, reasons: Iterable[Reason]) -> None:
        self._hidden.setdefault(workload.name, []).extend(reasons)

    def hidden_changes(self, workload: Workload) -> list[Reason]:
        """Why a run of it may change something that the snapshot does not hold."""
        return list(self._hidden.get(workload.name, ()))

    def unguarded_changes(self, workload: Workload) -> list[Reason]:
        """What a workload could change irreversibly, which matters only if its run is to be undone."""
        return list(self._unguarded.get(workload.name, ()))

    def may_call_any_code(self) -> bool:
        """Whether a library could call unknown code at any point of a run."""
        return bool(self._registered and self._registered.any_code())

    def packages(self, walk: Walk) -> set[str]:
        """The top-level packages of the modules and objects that the code has been found to reach."""
        found, skipped, start = walk.reached(), self._ambient, self._looked_at
        own = chain(islice(found, start, skipped.start), islice(found, max(start, skipped.stop), None))
        modules = (str(cls.__module__) for cls in set(map(type, own)))
        names = chain(walk.libraries - self._ambient_libraries, modules)
        self._packages.update(name.partition(".")[0] for name in names)
        self._looked_at = len(found)
        return self._packages


def blockers_of(workload: Workload) -> list[Reason]:
    """Why the workload could not be rerun."""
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


def hidden_since(walk: Walk, known: set[Reason]) -> list[Reason]:
    """Why a run may make a change unseen, beyond the ``known`` blockers."""
    hidden = [each for each, hides in walk.blockers.items() if hides and each not in known]
    return hidden + outlasting_calls(walk)


def unguarded(walk: Walk, slots: Iterable[int]) -> list[Reason]:
    """What a run could change irreversibly through these slots, with no guard to stop it."""
    reasons = (
        Reason(Kind.MAY_CHANGE_UNSAVABLE, walk.roots[index].label, slot.what, memory=slot.obstacle_memory)
        for index in slots
        if isinstance(slot := walk.slots[index], Watched) and not isinstance(slot, Guarded)
    )
    return [*dict.fromkeys(reasons), *walk.code.additions()]


def too_many_objects(walk: Walk) -> Reason | None:
    if walk.is_short_of_memory:
        return LOW_MEMORY
    return Reason(Kind.TOO_MANY_OBJECTS, limit=MAX_OBJECTS) if walk.too_large else None


def lifetime_conflict(workloads: Sequence[Workload]) -> Reason | None:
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
