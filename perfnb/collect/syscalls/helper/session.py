"""One traced run: attach to every thread, answer their stops, let them go."""

from __future__ import annotations

import errno
import os
from time import perf_counter_ns

from perfnb.collect.syscalls.helper import protocol, ptrace
from perfnb.collect.syscalls.helper.core_sharing import REVEALING_CALLS, CoreSharing
from perfnb.collect.syscalls.helper.effects import NEW_PROCESS, open_descriptors
from perfnb.collect.syscalls.helper.scheduling import resident_peak
from perfnb.collect.syscalls.helper.tally import Tally
from perfnb.collect.syscalls.helper.tasks import Process, Task, current_call
from perfnb.model.syscall_names import syscall_table

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence

    from perfnb.collect.syscalls.helper.bursts import Bursts

_SPAWNS = (ptrace.EVENT_FORK, ptrace.EVENT_VFORK, ptrace.EVENT_CLONE)
_EXITS = ("exit", "exit_group")


class Unavailable(Exception):
    """Why the tracepoints, which the user insists on, cannot be opened."""


class Session:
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
        self.cell = Task(request["tid"], self._existing_process(request["pid"]))
        self.cell.thread_state = request["thread_state"]
        self.cell.process.has_cell_frames = True
        self.tally = Tally(request, self.cell)
        self._bursts: Bursts | None = None
        if perf := request.get("perf"):
            from perfnb.collect.syscalls.helper import bursts

            self._bursts = bursts.Bursts(self, perf, request)
            if perf["forced"] and isinstance(cause := self._bursts.open(), str):
                raise Unavailable(cause)

    @property
    def is_counting(self) -> bool:
        return self._counting and not self._was_ended and self.tally.gap is None

    def name_of(self, number: int) -> str:
        return self.names.get(number) or f"syscall_{number}"

    def attach(self) -> None:
        """Raises OSError where the cell's own thread cannot be traced."""
        self._seize(self.cell)
        self._seize_threads(self.cell.process)
        for pid in self._request["worker_pids"]:
            if self._seize_threads(self._existing_process(pid)):
                self.tally.watcher.pipes_lead_to_workers = True
            else:
                self.tally.watcher.missed_workers = True
        while self._attaching:
            self._serve(*os.waitpid(-1, ptrace.WAIT_ALL))

    def run(self) -> protocol.Result:
        while not (self._over or self._was_ended or self.tally.gap):
            self._serve(*os.waitpid(-1, ptrace.WAIT_ALL))
        if self._bursts:
            self._was_ended = False  # what other threads did until now is part of the run
            self._bursts.close()
        self.tally.scheduling.stop()
        if self._is_command and self._tasks and self.cell.tid not in self._tasks:
            self.tally.gap = (
                self.tally.gap or "processes that the command started were still running at its end"
            )
        self.cores.part()
        self._detach()
        return self.tally.result("perf" if self._bursts and self._bursts.are_open else "ptrace")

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
                        self._seize(Task(tid, process))
                        found = True
                    except OSError:
                        continue  # it has ended, or is a newborn that we already hold
        except FileNotFoundError:
            return True
        return found

    def _serve(self, tid: int, status: int) -> None:
        stopped_ns = perf_counter_ns()
        task, signal, event = self._tasks.get(tid), (status >> 8) & 0xFF, status >> 16
        if status & 0xFF != 0x7F:
            self._ended(tid)
        elif task is None:
            self._unclaimed.add(tid)
        elif signal == ptrace.SYSCALL_STOP:
            self._resume(task, self._syscall_stop(task, stopped_ns), stopped_ns)
        else:
            if self._bursts:
                is_alarm = signal == protocol.SIGURG and not event and ptrace.signal_is_from_a_descriptor(tid)
                reply = self._bursts.on_stop(task, event, is_alarm) if task.in_burst else 0
                if is_alarm:
                    self._resume(task, reply, stopped_ns)
                    return
            if tid in self._attaching:
                self._attaching.remove(tid)
                task.interrupted_call = current_call(tid)
            if event in _SPAWNS:
                self._spawned(task, ptrace.event_message(tid), event)
            elif event == ptrace.EVENT_EXEC:
                self._execed(task)
            suspended = event == ptrace.EVENT_STOP and signal != ptrace.SIGTRAP  # as by Ctrl-Z
            ptrace.call(ptrace.LISTEN if suspended else ptrace.SYSCALL, tid, 0, 0 if event else signal)

    def _resume(self, task: Task, signal: int, stopped_ns: int) -> None:
        task.resumed_ns = perf_counter_ns()
        if task is self.cell and task.line != protocol.OWN_CODE and self._counting and not self._was_ended:
            self.tally.overhead_ns += task.resumed_ns - stopped_ns + self.cores.stop_cost_ns
        ptrace.quick_call(ptrace.CONTINUE if task.in_burst else ptrace.SYSCALL, task.tid, 0, signal)

    def _syscall_stop(self, task: Task, stopped_ns: int) -> int:
        """Returns the signal to resume with."""
        try:
            if ptrace.quick_call(ptrace.GET_SYSCALL_INFO, task.tid, ptrace.INFO_SIZE, ptrace.info) < 0:
                ptrace.checked(ptrace.GET_SYSCALL_INFO, task.tid, ptrace.INFO_SIZE, ptrace.INFO_ADDRESS)
        except OSError as error:
            if error.errno == errno.ESRCH:  # killed while stopped
                return 0
            raise
        op, arch, number, *args = ptrace.unpack_entry(ptrace.info)
        if op == ptrace.EXIT:
            if self._calibrating and task is self.cell:
                self._calibrating = False
                self.cores.calibrate(stopped_ns - task.resumed_ns)
            spent_ns = stopped_ns - task.resumed_ns - self.cores.stop_cost_ns
            counted = task.row is not None
            self.tally.leave(task, number, bool(args[0] & 0xFF), spent_ns)
            return self._bursts.on_exit(task, number, counted) if self._bursts else 0
        name = (arch == self._arch and self.names.get(number)) or f"syscall_{number}"
        restarted = task.interrupted_call >= 0 and (
            number == task.interrupted_call or name == "restart_syscall"
        )
        task.interrupted_call = -1
        if name == "execve" and self._is_command and not self._counting:
            self._begin()
        if task.in_handler:
            task.in_handler = name != "rt_sigreturn"
        elif not restarted:
            task.pause_ns = stopped_ns - task.resumed_ns - self.cores.stop_cost_ns
            self.entered(task, name, args)
            if name in REVEALING_CALLS:
                self.cores.part()
            elif task is self.cell and task.row is not None:
                self.cores.on_entry()
        return 0

    def entered(self, task: Task, name: str, args: Sequence[int]) -> None:
        """A call, from a stop or from the tracepoints."""
        if args[0] == protocol.MAGIC and name in ("getpid", "getsid"):
            if name == "getsid":
                task.offers_lines = args[1] == protocol.LINES_ON and not task.in_burst
            elif task.process is self.cell.process:
                self._marker(args)
        elif self._counting:
            if self._bursts and not self._bursts.on_entry(task, name, args):
                return
            self.tally.enter(task, name, args)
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
            self.tally.anchor = args[2]
        else:
            self._was_ended = True

    def _begin(self) -> None:
        self.cores.part()
        self.tally.scheduling.start(self._tasks)
        self._counting, self.cell.line = True, protocol.OWN_CODE

    def _exiting(self, task: Task, whole_process: bool) -> None:
        """The last moment at which /proc still holds their figures."""
        for each in self._tasks.values() if whole_process else (task,):
            if each.process is task.process:
                self.tally.scheduling.retire(each.tid)
        if whole_process and self._is_command and (peak := resident_peak(task.tid)):
            self.tally.resident_peaks.append(peak)

    def _spawned(self, parent: Task, tid: int, event: int) -> None:
        if event == ptrace.EVENT_CLONE and os.path.exists(f"/proc/{parent.process.pid}/task/{tid}"):
            child = Task(tid, parent.process, parent.importing)
        else:
            child = Task(tid, Process(tid, max(parent.line, protocol.NO_LINE), parent.importing))
            child.process.has_cell_frames = parent.process.has_cell_frames
            child.thread_state = parent.thread_state
            self._processes.append(child.process)
            if self._counting:
                self.tally.note_effect(parent, NEW_PROCESS)
                self.tally.habits.note_child(parent, tid)
            child.process.is_program = parent.process.is_program
        if self._counting and not parent.importing:
            self.tally.scheduling.admit(tid, max(parent.line, protocol.NO_LINE))
        self._tasks[tid], child.is_newborn = child, True
        if tid in self._unclaimed:
            self._unclaimed.remove(tid)
            ptrace.call(ptrace.SYSCALL, tid, 0, 0)

    def _execed(self, task: Task) -> None:
        former = ptrace.event_message(task.tid)
        if former != task.tid:  # a thread that execs takes over its process's id
            self._tasks.pop(former, None)
        if self._bursts:  # Linux takes the events away from a program that has other privileges
            self._bursts.forget(former)
            self._bursts.forget(task.tid)
        task.process.has_cell_frames = False
        task.process.is_program = True
        task.process.targets.clear()
        task.process.drop_memory()
        self.tally.habits.note_program(task.tid)

    def _ended(self, tid: int) -> None:
        if self._bursts:
            self._bursts.forget(tid)
        self._attaching.discard(tid)
        self._unclaimed.discard(tid)
        self.tally.habits.note_end(tid)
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
                    if self._bursts:
                        self._bursts.on_detach(tid)
                    ptrace.call(ptrace.DETACH, tid, 0, signal if is_signal else 0)
        except ChildProcessError:
            for process in self._processes:
                process.drop_memory()
