"""Finding a thread's state in the interpreter's list, without walking all of it for each thread."""

from __future__ import annotations

import struct

from perfnb.collect.syscalls.ptrace.memory import Memory
from perfnb.collect.syscalls.ptrace.tasks import Task

_NEWER, _OLDER, _ID = range(3)
_MAX_THREADS = 10_000
_NEARBY = 32  # threads that start at once may show their ids out of order


class ThreadStates:
    """The interpreter's list of thread states.

    A state begins with its two links; new ones go to the front.
    """

    def __init__(self, id_offset: int, cell_state: int) -> None:
        self._fields = struct.Struct(f"2Q{id_offset - 16}xQ")
        self._cell_state = cell_state
        self._passed: dict[int, int] = {}  # by thread id, from earlier walks
        self._newborns: list[int] = []

    def find(self, memory: Memory, task: Task) -> int:
        state = self._passed.pop(task.tid, 0)
        if state and self._read(memory, state)[_ID] == task.tid and self._is_linked(memory, state):
            return state
        while self._newborns and not self._is_linked(memory, self._newborns[-1]):
            self._newborns.pop()
        is_near = task.is_newborn and self._newborns
        start, most_older = (self._newborns[-1], _NEARBY) if is_near else (self._cell_state, _MAX_THREADS)
        state = self._walk(memory, task.tid, start, _NEWER, _MAX_THREADS)
        state = state or self._walk(memory, task.tid, start, _OLDER, most_older)
        if state and task.is_newborn:
            self._newborns.append(state)
        return state

    def _walk(self, memory: Memory, tid: int, state: int, link: int, most: int) -> int:
        for _ in range(most):
            if not state:
                break
            fields = self._read(memory, state)
            if fields[_ID] == tid:
                return state
            self._passed.setdefault(fields[_ID], state)
            state = fields[link]
        return 0

    def _is_linked(self, memory: Memory, state: int) -> bool:
        """Whether a state is still in the list.

        Once its thread has ended, the freed memory may look the same.
        """
        fields = self._read(memory, state)
        if fields[_OLDER]:
            return self._read(memory, fields[_OLDER])[_NEWER] == state
        return self._read(memory, fields[_NEWER])[_OLDER] == state

    def _read(self, memory: Memory, state: int) -> tuple[int, ...]:
        block = memory.read(state, self._fields.size)
        return self._fields.unpack(block) if len(block) == self._fields.size else (0, 0, 0)
