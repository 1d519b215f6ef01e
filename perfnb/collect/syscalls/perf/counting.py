"""Counting calls that are read from the tracepoints, after their paths and frames may have gone."""

from __future__ import annotations

import os
import struct

from perfnb.collect.syscalls.perf.tasks import AFTERWARDS, GONE, TOO_LATE, BurstTask
from perfnb.collect.syscalls.ptrace import effect_kinds as kinds
from perfnb.collect.syscalls.ptrace.counting import CallCounter
from perfnb.collect.syscalls.ptrace.effects import PATH_CALLS, WRITES, c_int, maps_for_writing
from perfnb.collect.syscalls.ptrace.memory import Memory

TYPE_CHECKING = False
if TYPE_CHECKING:
    from perfnb.collect.syscalls.protocol import Effect, Request, Result
    from perfnb.collect.syscalls.ptrace.effects import Inspector
    from perfnb.collect.syscalls.ptrace.tasks import Task

_AT_EXECFN = 31
_NEED_MEMORY = frozenset((*PATH_CALLS, "openat2", "connect", "bind", "sendmsg", "sendmmsg"))


class BurstCounter(CallCounter):
    """Counts the calls of a burst. A call that can no longer be inspected counts as a side effect."""

    def __init__(self, request: Request, cell: Task) -> None:
        super().__init__(request, cell)
        self.streamed = self.lost_events = 0
        self._families = request["kinds"]

    def result(self) -> Result:
        result = super().result()
        result["streamed"], result["lost_events"] = self.streamed, self.lost_events
        if self.lost_events and not result["gap"]:
            result["gap"] = (
                f"the tracepoints lost {self.lost_events:,} events; PERFNB_SYSCALLS=ptrace loses none"
            )
        return result

    def _locate(self, task: Task) -> None:
        if _seen(task) != TOO_LATE:
            super()._locate(task)

    def _note_pattern(self, task: Task, result: int) -> None:
        if _seen(task) != TOO_LATE or task.name not in self._families["lookups"]:  # a lookup needs its path
            super()._note_pattern(task, result)
        elif task.name in self._families["opens"]:
            self.files.is_complete = False

    def _inspect(self, inspect: Inspector, task: Task) -> Effect | None:
        if _seen(task) == TOO_LATE and task.name == "execve":
            program = _program(task.tid)
            return kinds.STARTED_PROGRAM if program else kinds.STARTED_UNKNOWN_PROGRAM, program
        if _seen(task) == TOO_LATE and _target_is_gone(task):
            return kinds.TARGET_WAS_GONE, task.name
        effect = inspect(task, task.args)
        if not effect and _seen(task) == AFTERWARDS and task.name in self._families["opens"]:
            path, _ = self.effect_watcher.file_to_create(task, task.args)
            return (kinds.MAY_HAVE_CREATED, path) if path and _is_empty(path) else None
        return effect


def _seen(task: Task) -> int:
    assert isinstance(task, BurstTask)
    return task.seen


def _target_is_gone(task: Task) -> bool:
    """Whether judging the call needs memory or a descriptor that has changed since."""
    name, args = task.name, task.args
    if name in ("open", "openat"):
        return bool(args[1 if name == "open" else 2] & (os.O_CREAT | os.O_TRUNC))
    if name in _NEED_MEMORY or (name == "sendto" and args[4]):
        return True
    place = 4 if name == "mmap" and maps_for_writing(args) else WRITES.get(name)
    return place is not None and task.target_of(c_int(args[place])) in ("", GONE)


def _program(pid: int) -> str:
    """The path that a program was started by, which Linux leaves in the new program's memory."""
    memory = Memory(pid)
    try:
        with open(f"/proc/{pid}/auxv", "rb") as file:
            return memory.text(dict(struct.iter_unpack("QQ", file.read()))[_AT_EXECFN])
    except (OSError, KeyError, struct.error):
        return ""
    finally:
        memory.close()


def _is_empty(path: str) -> bool:
    try:
        return not os.path.getsize(path)
    except OSError:
        return True
