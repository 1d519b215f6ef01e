"""The perf back end's helper: a ptrace session that hands its stops to ``Bursts`` as well."""

from __future__ import annotations

from perfnb.collect.syscalls.perf.bursts import Bursts
from perfnb.collect.syscalls.perf.counting import BurstCounter
from perfnb.collect.syscalls.perf.protocol import LINES_ON, SIGURG, cannot_force
from perfnb.collect.syscalls.perf.ptrace_calls import signal_is_from_a_descriptor
from perfnb.collect.syscalls.perf.tasks import BurstTask
from perfnb.collect.syscalls.protocol import MAGIC, Refusal
from perfnb.collect.syscalls.ptrace import main as helper
from perfnb.collect.syscalls.ptrace.session import Session

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence

    from perfnb.collect.syscalls.protocol import Request, Result
    from perfnb.collect.syscalls.ptrace.tasks import Task


class PerfSession(Session):
    task_type = BurstTask
    counter_type = BurstCounter

    def __init__(self, request: Request) -> None:
        super().__init__(request)
        self._bursts = Bursts(self, request)
        if request["settings"]["forced"] and isinstance(cause := self._bursts.open(), str):
            raise Refusal(cannot_force(cause))

    def run(self) -> Result:
        result = super().run()
        if self._bursts.are_open:
            result["backend"] = "perf"
        return result

    def entered(self, task: Task, name: str, args: Sequence[int]) -> None:
        assert isinstance(task, BurstTask)
        if args[0] == MAGIC and name == "getsid":
            task.asks_to_log = args[1] == LINES_ON and not task.in_burst
        elif not self._counting or self._bursts.on_entry(task, name, args):
            super().entered(task, name, args)

    def _serve_until_end(self) -> None:
        super()._serve_until_end()
        self._was_ended = False  # what other threads did until now is part of the run
        self._bursts.close()

    def _entry_stop(self, task: Task, name: str, args: Sequence[int], ran_ns: int) -> None:
        assert isinstance(task, BurstTask)
        if task.in_handler:
            task.in_handler = name != "rt_sigreturn"
        else:
            task.pause_ns = ran_ns - self.cores.stop_cost_ns
            super()._entry_stop(task, name, args, ran_ns)

    def _exit_stop(self, task: Task, result: int, failed: bool, ran_ns: int) -> int:
        assert isinstance(task, BurstTask)
        counted = task.row is not None
        super()._exit_stop(task, result, failed, ran_ns)
        return self._bursts.on_exit(task, result, counted)

    def _other_stop(self, task: Task, signal: int, event: int, stopped_ns: int) -> None:
        assert isinstance(task, BurstTask)
        is_alarm = signal == SIGURG and not event and signal_is_from_a_descriptor(task.tid)
        reply = self._bursts.on_stop(task, event, is_alarm) if task.in_burst else 0
        if is_alarm:
            self._resume(task, reply, stopped_ns)
        else:
            super()._other_stop(task, signal, event, stopped_ns)

    def _execed(self, task: Task, former: int) -> None:
        # Linux takes the events away from a program that has other privileges.
        self._bursts.forget(former)
        self._bursts.forget(task.tid)
        super()._execed(task, former)

    def _ended(self, tid: int) -> None:
        self._bursts.forget(tid)
        super()._ended(tid)

    def _release(self, tid: int, signal: int) -> None:
        self._bursts.on_detach(tid)
        super()._release(tid, signal)


def main() -> None:
    helper.main(PerfSession)
