"""Saving the reachable state once, and moving between checkpoints of it."""

import time
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any

from perfnb.model.exceptions import described
from perfnb.model.reasons import Kind, Reason
from perfnb.sandbox.copy_budget import LOW_MEMORY
from perfnb.sandbox.traversal import SETTINGS, Root
from perfnb.sandbox.walk import Walk
from perfnb.state.slots import MISSING, Binding, Slot

Checkpoint = dict[int, Any]
"""By slot index, the states that differ from the start. The start itself is the empty checkpoint."""

_WATCH_SECONDS, _MAX_WATCHED_BYTES = 0.05, 2**20


class Snapshot:
    def __init__(self, walk: Walk, skipped: set[int], *, watches_changes: bool = False) -> None:
        """With ``watches_changes``, a slot that keeps changing by itself is never written."""
        self._watched: set[int] | None = set() if watches_changes else None
        self._walk = walk
        self._skipped = skipped
        self._start: dict[int, Any] = {}
        self._known = 0
        self._is_closed = False
        self.obstacles: dict[Reason, None] = {}
        """The changes seen so far that cannot be undone."""
        self.uncopied: Reason | None = None
        self.adopt_new_slots()

    def __len__(self) -> int:
        return self._known

    def close(self) -> None:
        """Drop every saved state. From now on nothing is put back."""
        self._start.clear()
        self._is_closed = True

    @property
    def states(self) -> Checkpoint:
        """The saved starting states, by slot. Only parking may change this table."""
        return self._start

    def slot(self, index: int) -> Slot:
        return self._walk.slots[index]

    def root(self, index: int) -> Root:
        return self._walk.roots[index]

    def changed_members(self, index: int) -> Sequence[Slot]:
        """Just after a run that has changed the slot: its members that differ from the start."""
        return self.slot(index).changed_members(self._start[index]) if self.saves(index) else ()

    def saves(self, index: int) -> bool:
        """Whether the slot can still be put back."""
        return index in self._start

    def adopt_new_slots(self) -> None:
        """Save the slots that the walk has found since, taking their current state as their start."""
        for index in range(self._known, len(self._walk.slots)):
            if isinstance(slot := self.slot(index), Binding) and slot.forgets:
                self._start[index] = MISSING
            elif index not in self._skipped:
                self._read_into(self._start, index)
        self._known = len(self._walk.slots)

    def read_again(self, indexes: Iterable[int]) -> None:
        """Take the present state of these slots for their start."""
        for index in indexes:
            self._read_into(self._start, index)

    def settings(self) -> Checkpoint:
        """The process-wide settings as they are now."""
        return {index: self.slot(index).read() for index in self._start if self.root(index).label == SETTINGS}

    def adopt_settings(self, since: Checkpoint | None = None) -> None:
        """Add the current settings, or those changed ``since``, to the start: an import will not run
        again.
        """
        if since is None:
            self._start |= self.settings()
        for index, state in (since or {}).items():
            if not self.slot(index).holds(state):
                self._start[index] = self.slot(index).read()

    def differences(self, checkpoint: Checkpoint) -> list[int]:
        """The slots that differ from ``checkpoint`` and can go back to it. The rest become obstacles."""
        if self._is_closed:
            return []
        found, slots = [], self._walk.slots
        for index, state in (self._start | checkpoint).items():
            try:
                if index in self._skipped or slots[index].holds(state):
                    continue
            except MemoryError:
                pass  # no room to compare, so count it as changed
            if what := slots[index].obstacle(state):
                self._give_up(
                    index,
                    Reason(
                        Kind.CHANGED_UNSAVABLE,
                        self.root(index).label,
                        what,
                        memory=slots[index].obstacle_memory,
                    ),
                )
            else:
                found.append(index)
        if moving := self._still_changing(found):
            for index in sorted(moving):
                self._give_up(index, Reason(Kind.SHARED_STATE, self.root(index).label))
        return [index for index in found if index not in moving]

    def _still_changing(self, changed: list[int]) -> set[int]:
        """The slots that go on changing while none of the checked code runs. Each is watched once."""
        if self._watched is None:
            return set()
        fresh = [i for i in changed if i not in self._watched and self.slot(i).nbytes < _MAX_WATCHED_BYTES]
        self._watched.update(changed)
        states = {index: self.slot(index).read() for index in fresh if not self.is_output(index)}
        if states:
            time.sleep(_WATCH_SECONDS)
        return {index for index, state in states.items() if not self.slot(index).holds(state)}

    def checkpoint(self) -> Checkpoint:
        states: Checkpoint = {}
        for index in self.differences({}):
            self._read_into(states, index)
        return states

    def _read_into(self, states: Checkpoint, index: int) -> None:
        try:
            if not self.uncopied or isinstance(self.slot(index), Binding):  # after one failure, try no more
                states[index] = self.slot(index).read()
                return
        except MemoryError:
            self.uncopied = LOW_MEMORY
        self._give_up(index, LOW_MEMORY)

    def _give_up(self, index: int, reason: Reason) -> None:
        self.obstacles[reason] = None
        self._start.pop(index, None)
        self._skipped.add(index)

    def warmed(self, indexes: Iterable[int]) -> set[int]:
        """The changed slots in which only a cache has filled up."""
        return {
            index
            for index in indexes
            if index in self._start and self.slot(index).only_warmed(self._start[index])
        }

    def writers(self, checkpoint: Checkpoint, indexes: Iterable[int]) -> list[Callable[[], None]]:
        """Calls that put these slots back, to be made as often as needed."""
        return [
            partial(self.slot(index).write, checkpoint.get(index, self._start[index]))
            for index in sorted(indexes)
            if index not in self._skipped and not self._is_closed
        ]

    def move(self, now: Checkpoint, to: Checkpoint) -> None:
        """Go from a state that is known to be ``now``, without looking at what cannot have changed."""
        self._write_all(to, now.keys() | to.keys())

    def restore(self, checkpoint: Checkpoint) -> None:
        """Go to ``checkpoint`` from any state."""
        live = {index: state for index, state in checkpoint.items() if index not in self._skipped}
        self._write_all(live, self.differences(live))

    def repair(self, checkpoint: Checkpoint) -> None:
        for index, state in (self._start | checkpoint).items():
            self.slot(index).repair(state)

    def _write_all(self, checkpoint: Checkpoint, indexes: Iterable[int]) -> None:
        """Write every slot, even if one refuses, such as a buffer that something still views."""
        for index in () if self._is_closed else sorted(set(indexes) - self._skipped):
            try:
                self.slot(index).write(checkpoint.get(index, self._start[index]))
            except Exception as error:
                self._give_up(index, Reason(Kind.RESTORE_FAILED, self.root(index).label, described(error)))

    def is_output(self, index: int) -> bool:
        """Whether the slot is a name that is assigned and never read, so that its old value cannot matter."""
        slot = self.slot(index)
        return isinstance(slot, Binding) and not slot.is_input
