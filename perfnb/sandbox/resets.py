"""Planning what to put back before each timed run, so that only what runs change is written."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field

from perfnb.sandbox.snapshot import Checkpoint, Snapshot
from perfnb.state.slots import Binding

Writers = Sequence[Callable[[], None]]


@dataclass(eq=False)
class Changes:
    """What one piece of code does to the slots of one snapshot, when it runs from ``start``."""

    snapshot: Snapshot
    start: Checkpoint
    is_output: Callable[[int], bool]
    """Whether a slot's old value cannot matter, so that one run may follow another without its reset."""
    modified: set[int] = field(default_factory=set)
    warmed: set[int] = field(default_factory=set)
    """The slots in which only a cache has filled up."""


class ResetPlan:
    """The resets of runs that follow each other. Caches stay warm for all of them, or for none."""

    def __init__(self) -> None:
        self._group: list[Changes] = []
        self._changes_data = False
        self._stale: dict[Snapshot, set[int]] | None = None
        self._before: dict[Changes, Writers] = {}

    def add(self, changes: Changes) -> Changes:
        self._group.append(changes)
        self._update(changes.snapshot, (*changes.start, *changes.modified))
        return changes

    def learn(self, changes: Changes, slots: Iterable[int] | None = None) -> set[int]:
        """After a run, record the slots that it changed. Returns those where more than a cache has filled.

        Without ``slots``, the whole snapshot is compared.
        """
        snapshot = changes.snapshot
        found = set(snapshot.differences(changes.start) if slots is None else slots)
        warmed = snapshot.warmed(found)
        changes.modified |= found - warmed
        changes.warmed |= warmed
        self._update(snapshot, found - warmed)
        return found - warmed

    def stale(self, snapshot: Snapshot) -> set[int]:
        """The slots that may be wrong for one run after any other."""
        if self._stale is None:
            self._stale = self._plan()
        return self._stale.get(snapshot, set())

    def before(self, changes: Changes) -> Writers:
        """The resets that give this code its starting state, after any run of the group."""
        if changes not in self._before:
            self._before[changes] = changes.snapshot.writers(changes.start, self.stale(changes.snapshot))
        return self._before[changes]

    def between(self, changes: Changes) -> Writers:
        """The resets needed between two runs of this code: what one changes and the next reads."""
        own = (changes.modified | changes.warmed) & self.stale(changes.snapshot)
        return changes.snapshot.writers(changes.start, (i for i in own if not changes.is_output(i)))

    def _update(self, snapshot: Snapshot, modified: Iterable[int]) -> None:
        slots = map(snapshot.slot, modified)
        self._changes_data |= any(slot.is_data and not isinstance(slot, Binding) for slot in slots)
        self._stale, self._before = None, {}

    def _plan(self) -> dict[Snapshot, set[int]]:
        stale: dict[Snapshot, set[int]] = {each.snapshot: set() for each in self._group}
        for each in self._group:
            stale[each.snapshot] |= each.modified | each.start.keys()
            if self._changes_data:  # a warm cache might then describe the wrong data
                stale[each.snapshot] |= each.warmed
        return stale
