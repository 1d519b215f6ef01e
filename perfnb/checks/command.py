"""One run of any program, for ``perfnb run``."""

import errno
import os
import shlex
import shutil
import sys
from collections.abc import Sequence

from msgspec.structs import replace

from perfnb.collect.host import describe_machine
from perfnb.collect.syscalls.launch import ExecFailed, Launch, Ran
from perfnb.model.errors import UsageError
from perfnb.model.measurement import FirstRun, Measurement, Memory, Source, Variant, timestamp
from perfnb.model.options import Options
from perfnb.model.reasons import Kind, Reason
from perfnb.model.samples import Samples
from perfnb.render.reasons import explain

_NO_GPU = "perfnb cannot see another program's GPU work; profile it with Nsight Systems, and check that trace"
_NO_MEMORY = (
    "the command's peak was no higher than perfnb's own memory, which a child inherits; telling them apart "
    "needs a complete syscall trace of a command that exits by itself"
)
_LAUNCHER_BYTES = 32 * 2**20  # more than the bare interpreter that starts the command
_EXEC_HINTS = {
    errno.ENOENT: "its interpreter was not found; check its #! line",
    errno.ENOEXEC: "it is not a program for this machine; a script needs a #! line",
}


def measure_command(command: Sequence[str], name: str, options: Options) -> tuple[Measurement, int]:
    """Run the program once, on this process's terminal. Its exit status is negative for a signal.

    An interrupt ends the program and the tracer, and is then raised.
    """
    path = _locate(command)
    try:
        ran = Launch(options.trace_limit if "syscalls" in options.trace else None).run(path, command)
    except ExecFailed as error:
        cause = _EXEC_HINTS.get(error.errno or 0, error.strerror)
        raise UsageError(f"cannot run {command[0]!r}: {cause}") from None
    memory = _peak_memory(ran) if "memory" in options.trace else None
    causes = {"syscalls": ran.obstacle, "memory": None if memory else _NO_MEMORY, "gpu": _NO_GPU}
    causes |= {each: f"--trace left out {each}" for each in causes if each not in options.trace}
    trace = ran.trace and replace(ran.trace, overhead_seconds=min(ran.trace.overhead_seconds, ran.seconds))
    run = FirstRun(ran.seconds, ran.cpu_seconds, trace)
    measurement = Measurement(
        name=name,
        created=timestamp(),
        machine=describe_machine(),
        options=options,
        setup=None,
        variants=(Variant(name, Source.of(shlex.join(command), 1), run, None, memory, None),),
        samples=Samples(),
        ran_once=(explain(Reason(Kind.COMMAND)),),
        is_command=True,
        unmeasured={collector: cause for collector, cause in causes.items() if cause},
    )
    return measurement, ran.status


def _locate(command: Sequence[str]) -> str:
    if os.name != "posix":
        raise UsageError("perfnb run needs Linux or macOS; on Windows, use WSL 2")
    if isinstance(command, str) or not command or not command[0]:
        raise UsageError("there is no command to run; write it after --, as in `perfnb run -- ls -l`")
    if any("\0" in word for word in command):
        raise UsageError("a command cannot hold a NUL character")
    program = command[0]
    if path := shutil.which(program):
        return path
    if "/" in program and os.path.isdir(program):
        raise UsageError(f"cannot run {program!r}: it is a folder")
    if shutil.which(program, os.F_OK):
        raise UsageError(
            f"cannot run {program!r}: it is not executable; use chmod +x, or name its interpreter"
        )
    hint = f"; for the file in this folder, write ./{program}" if os.path.isfile(program) else ""
    raise UsageError(f"cannot run {program!r}: command not found{hint}")


def _peak_memory(ran: Ran) -> Memory | None:
    """The largest peak of any one process. With several, their sum at one moment may have been more."""
    import resource

    unit = 1 if sys.platform == "darwin" else 1024
    # ru_maxrss survives fork and exec, so it is the command's own only where it tops what was inherited.
    inherited = max(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit, _LAUNCHER_BYTES)
    reported = ran.usage.ru_maxrss * unit
    peaks = [*ran.resident_peaks, *([reported] if reported > inherited else [])]
    if not peaks:
        return None
    trace = ran.trace
    if trace is None or trace.gap or ran.status < 0:
        return Memory(max(peaks), lower_bound=True)
    # Each exec starts the count afresh.
    execs = sum(row.calls - (row.errors or 0) for row in trace.rows if row.syscall.startswith("execve"))
    return Memory(max(peaks), lower_bound=len(ran.resident_peaks) != 1 or execs != 1)
