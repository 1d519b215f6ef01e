"""One traced run: attach to every thread, answer their stops, let them go."""

from __future__ import annotations

import errno
import os
from time import perf_counter_ns

from perfnb.collect.syscalls import protocol
from perfnb.collect.syscalls.ptrace import ptrace
from perfnb.collect.syscalls.ptrace.core_sharing import AFFINITY_CALLS, CoreSharing
from perfnb.collect.syscalls.ptrace.counting import CallCounter
from perfnb.collect.syscalls.ptrace.effects import NEW_PROCESS, open_descriptors
from perfnb.collect.syscalls.ptrace.scheduling import resident_peak
from perfnb.collect.syscalls.ptrace.tasks import Process, Task, current_call
from perfnb.model.syscall_names import syscall_table

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence

_SPAWNS = (ptrace.EVENT_FORK, ptrace.EVENT_VFORK, ptrace.EVENT_CLONE)
_AT_SYSCALL = ptrace.SYSCALL_STOP << 8 | 0x7F
_EXITS = ("exit", "exit_group")


class Session:
    """Traces one run. A back end that does more than ptrace extends it."""

    task_type = Task
    counter_type = CallCounter

    def __init__(self, request: protocol.Request) -> None:
        machine = os.uname().machine
        self._request = request
        self.names = syscall_table(machine)
        self._arch = ptrace.AUDIT_ARCH[machine]
        self._tasks: dict[int, Task] = {}
        self._processes: list[Process] = []
        self._unclaimed: set[int] = set()  # stopped newborns whose parent has yet to report them
        self._attaching: set[int] = set()
        self.cores = CoreSharing(request["tid"])
        self._calibrating = self._counting = self._was_ended = self._over = False
        self._is_command = False
        self.cell = self.task_type(request["tid"], self._existing_process(request["pid"]))
        self.cell.thread_state = request["thread_state"]
        self.cell.process.has_cell_frames = True
        self.counter = self.counter_type(request, self.cell)

    @property
    def is_counting(self) -> bool:
        return self._counting and not self._was_ended and self.counter.gap is None

    def name_of(self, number: int) -> str:
        return self.names.get(number) or f"syscall_{number}"

    def attach(self) -> None:
        """Attach to every thread. Raises OSError if the cell's own thread cannot be traced."""
        self._seize(self.cell)
        self._seize_threads(self.cell.process)
        for pid in self._request["worker_pids"]:
            if self._seize_threads(self._existing_process(pid)):
                self.counter.effect_watcher.pipes_lead_to_workers = True
            else:
                self.counter.effect_watcher.missed_workers = True
        while self._attaching:
            self._serve(*os.waitpid(-1, ptrace.WAIT_ALL))

    def run(self) -> protocol.Result:
        self._serve_until_end()
        self.counter.scheduling.stop()
        if self._is_command and self._tasks and self.cell.tid not in self._tasks:
            self.counter.gap = (
                self.counter.gap or "processes that the command started were still running at its end"
            )
        self.cores.separate()
        self._detach()
        return self.counter.result()

    def _serve_until_end(self) -> None:
        while not (self._over or self._was_ended or self.counter.gap):
            tid, status = os.waitpid(-1, ptrace.WAIT_ALL)
            self._serve(tid, status)

    def _existing_process(self, pid: int) -> Process:
        process = Process(pid)
        process.inherited = open_descriptors(pid)
        self._processes.append(process)
        return process

    def _seize(self, task: Task) -> None:
        ptrace.seize(task.tid)
        self._tasks[task.tid] = task
        self._attaching.add(task.tid)

    def _seize_threads(self, process: Process) -> bool:
        seen, found = set(self._request["skip_tids"]), False
        try:
            while fresh := set(map(int, os.listdir(f"/proc/{process.pid}/task"))) - seen:
                seen |= fresh
                for tid in fresh - self._tasks.keys():
                    try:
                        self._seize(self.task_type(tid, process))
                        found = True
                    except OSError:
                        continue  # it has ended, or is a newborn that we already hold
        except FileNotFoundError:
            return True
        return found

    def _serve(self, tid: int, status: int) -> None:
        stopped_ns, task = perf_counter_ns(), self._tasks.get(tid)
        if status == _AT_SYSCALL and task is not None:
            self._resume(task, self._syscall_stop(task, stopped_ns), stopped_ns)
        elif status & 0xFF != 0x7F:
            self._ended(tid)
        elif task is None:
            self._unclaimed.add(tid)
        else:
            self._other_stop(task, (status >> 8) & 0xFF, status >> 16, stopped_ns)

    def _other_stop(self, task: Task, signal: int, event: int, stopped_ns: int) -> None:
        """Handle a stop for a signal, for attaching, or for a ptrace event."""
        if task.tid in self._attaching:
            self._attaching.remove(task.tid)
            task.interrupted_call = current_call(task.tid)
        if event in _SPAWNS:
            self._spawned(task, ptrace.event_message(task.tid), event)
        elif event == ptrace.EVENT_EXEC:
            self._execed(task, ptrace.event_message(task.tid))
        suspended = event == ptrace.EVENT_STOP and signal != ptrace.SIGTRAP  # as by Ctrl-Z
        ptrace.call(ptrace.LISTEN if suspended else ptrace.SYSCALL, task.tid, 0, 0 if event else signal)

    def _resume(self, task: Task, signal: int, stopped_ns: int) -> None:
        task.resumed_ns = perf_counter_ns()
        if task.line != protocol.OWN_CODE and self._counting and not self._was_ended:
            if task is self.cell:
                self.counter.overhead_ns += task.resumed_ns - stopped_ns + self.cores.stop_cost_ns
            else:
                held = self.counter.others_stops.setdefault(task.line, [0, 0])
                held[0] += 1
                held[1] += task.resumed_ns - stopped_ns + self.cores.apart_cost_ns
        ptrace.quick_call(task.resume_with, task.tid, 0, signal)

    def _syscall_stop(self, task: Task, stopped_ns: int) -> int:
        """Handle a syscall stop, and return the signal to resume with."""
        try:
            if ptrace.quick_call(ptrace.GET_SYSCALL_INFO, task.tid, ptrace.INFO_SIZE, ptrace.info) < 0:
                ptrace.checked(ptrace.GET_SYSCALL_INFO, task.tid, ptrace.INFO_SIZE, ptrace.INFO_ADDRESS)
        except OSError as error:
            if error.errno == errno.ESRCH:  # killed while stopped
                return 0
            raise
        if ptrace.INFO_BYTES[0] == ptrace.EXIT:
            result, failed = ptrace.unpack_exit(ptrace.INFO_BYTES)
            return self._exit_stop(task, result, failed, stopped_ns - task.resumed_ns)
        fields = ptrace.unpack_entry(ptrace.INFO_BYTES)
        arch, number, args = fields[0], fields[1], fields[2:]
        name = (arch == self._arch and self.names.get(number)) or f"syscall_{number}"
        restarted = task.interrupted_call >= 0 and (
            number == task.interrupted_call or name == "restart_syscall"
        )
        task.interrupted_call = -1
        if name == "execve" and self._is_command and not self._counting:
            self._begin()
        if not restarted:
            self._entry_stop(task, name, args, stopped_ns - task.resumed_ns)
        return 0

    def _entry_stop(self, task: Task, name: str, args: Sequence[int], ran_ns: int) -> None:
        self.entered(task, name, args)
        if name in AFFINITY_CALLS:
            self.cores.separate()
        # A cell that only computes still hands over the GIL, and must not stay on one core for that.
        elif task is self.cell and task.row is not None and name != "futex":
            self.cores.on_entry()

    def _exit_stop(self, task: Task, result: int, failed: bool, ran_ns: int) -> int:
        """Handle a syscall stop, and return the signal to resume with."""
        if self._calibrating and task is self.cell:
            self._calibrating = False
            self.cores.calibrate(ran_ns)
        self.counter.leave(task, result, failed, ran_ns - self.cores.stop_cost_ns)
        return 0

    def entered(self, task: Task, name: str, args: Sequence[int]) -> None:
        """Count a call, or act on it if it is a marker."""
        if args[0] == protocol.MAGIC and name == "getpid":
            if task.process is self.cell.process:
                self._marker(args)
        elif self._counting:
            self.counter.enter(task, name, args)
            if name in _EXITS:
                self._exiting(task, whole_process=name == "exit_group")

    def _marker(self, args: Sequence[int]) -> None:
        if args[1] == protocol.CALIBRATE:
            self._calibrating = True
        elif args[1] == protocol.BEGIN:
            self._begin()
        elif args[1] == protocol.BEGIN_AT_EXEC:
            self._is_command = True
        elif args[1] == protocol.ANCHOR:
            self.counter.anchor = args[2]
        else:
            self._was_ended = True

    def _begin(self) -> None:
        self.cores.separate()
        self.counter.scheduling.start(self._tasks)
        self._counting, self.cell.line = True, protocol.OWN_CODE

    def _exiting(self, task: Task, whole_process: bool) -> None:
        """Read an exiting task's figures, at the last moment at which /proc still holds them."""
        for each in self._tasks.values() if whole_process else (task,):
            if each.process is task.process:
                self.counter.scheduling.retire(each.tid)
        if whole_process and self._is_command and (peak := resident_peak(task.tid)):
            self.counter.resident_peaks.append(peak)

    def _spawned(self, parent: Task, tid: int, event: int) -> None:
        if event == ptrace.EVENT_CLONE and os.path.exists(f"/proc/{parent.process.pid}/task/{tid}"):
            child = self.task_type(tid, parent.process, parent.importing)
        else:
            child = self.task_type(tid, Process(tid, max(parent.line, protocol.NO_LINE), parent.importing))
            child.process.has_cell_frames = parent.process.has_cell_frames
            child.thread_state = parent.thread_state
            self._processes.append(child.process)
            if self._counting:
                self.counter.note_effect(parent, NEW_PROCESS)
                self.counter.io_patterns.note_child(parent, tid)
            child.process.is_program = parent.process.is_program
        if self._counting and not parent.importing:
            self.counter.scheduling.admit(tid, max(parent.line, protocol.NO_LINE))
        self._tasks[tid], child.is_newborn = child, True
        if tid in self._unclaimed:
            self._unclaimed.remove(tid)
            ptrace.call(ptrace.SYSCALL, tid, 0, 0)

    def _execed(self, task: Task, former: int) -> None:
        if former != task.tid:  # a thread that execs takes over its process's id
            self._tasks.pop(former, None)
        task.process.has_cell_frames = False
        task.process.is_program = True
        task.process.targets.clear()
        task.process.drop_memory()
        self.counter.io_patterns.note_program(task.tid)

    def _ended(self, tid: int) -> None:
        self._attaching.discard(tid)
        self._unclaimed.discard(tid)
        self.counter.io_patterns.note_end(tid)
        task = self._tasks.pop(tid, None)
        if task is not None and tid == task.process.pid:
            task.process.drop_memory()
        self._over |= task is self.cell

    def _detach(self) -> None:
        for tid in self._unclaimed:
            ptrace.call(ptrace.DETACH, tid, 0, 0)
        for tid in self._tasks:
            ptrace.call(ptrace.INTERRUPT, tid, 0, 0)
        try:
            # Until no tracee is left, which covers children born just now.
            while True:
                tid, status = os.waitpid(-1, ptrace.WAIT_ALL)
                if status & 0xFF == 0x7F:
                    signal = (status >> 8) & 0xFF
                    is_signal = status >> 16 == 0 and signal != ptrace.SYSCALL_STOP
                    self._release(tid, signal if is_signal else 0)
        except ChildProcessError:
            for process in self._processes:
                process.drop_memory()

    def _release(self, tid: int, signal: int) -> None:
        ptrace.call(ptrace.DETACH, tid, 0, signal)
