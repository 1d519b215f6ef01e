"""``perfnb doctor``: try each collector on known work, and say what it saw."""

import importlib.metadata
import os
import time
from collections.abc import Iterator

from perfnb.api.functions import run_functions
from perfnb.api.probing import probe
from perfnb.api.project import Project
from perfnb.collect.syscalls.backends import why_no_tracepoints
from perfnb.model.check import Check
from perfnb.model.units import counted, format_bytes, format_percent, format_seconds
from perfnb.render.devices import probe_lines
from perfnb.render.wording import machine_text

_CALLS, _BYTES = 200, 8_000_000


def _known_work() -> None:
    for _ in range(_CALLS):
        os.getppid()
    b"x" * _BYTES


def _known_stack() -> None:
    time.sleep(0.25)


def examine() -> Iterator[str]:
    result = run_functions(
        "doctor", {"doctor": _known_work}, {}, Project.none(), named=False
    ).evidence.checks[0]
    assert result.measurement.machine
    yield f"machine     {machine_text(result.measurement.machine)}"
    for topic, (works, detail) in {
        "timing": (
            True,
            f"the clock's resolution is {format_seconds(time.get_clock_info('perf_counter').resolution)}",
        ),
        "syscalls": _syscalls(result),
        "memory": _memory(result),
        "flamegraph": _flamegraph(),
        "contention": _contention(result),
        "notebooks": (
            True,
            ", ".join(
                f"{name} {importlib.metadata.version(name)}"
                for name in ("ipython", "ipykernel", "jupyter_client")
            ),
        ),
    }.items():
        yield f"{topic:<11} {'ok' if works else 'not measured'}: {detail}"
    if _syscalls(result)[0] and (obstacle := why_no_tracepoints()):
        yield f"tracepoints not used: {obstacle}; ptrace traces every call instead, which costs more"
    for index, line in enumerate(probe_lines(probe().result)):
        yield f"{'gpu' * (index == 0):<11} {line}"
    yield from (f"note        {note}" for note in (*result.measurement.ran_once, *result.measurement.notes))


def _syscalls(result: Check) -> tuple[bool, str]:
    trace = result.measurement.variants[0].first_syscalls
    if trace is None:
        return False, result.measurement.unmeasured["syscalls"]
    rows = [row for row in trace.rows if row.syscall == "getppid"]
    seen = sum(row.calls for row in rows)
    lines = (
        "with their line"
        if all(row.line for row in rows)
        else "but calls cannot be traced to source lines on this interpreter"
    )
    cost = format_seconds(trace.overhead_seconds / max(1, trace.total))
    return seen == _CALLS, f"{trace.backend} saw {seen} of {_CALLS} known calls, {lines}, at {cost} a call"


def _flamegraph() -> tuple[bool, str]:
    """Test py-spy in a separate check, since it cannot share a run with the syscall tracer."""
    keywords = {"flamegraph": True, "once": True, "trace": "none"}
    report = run_functions("doctor", {"doctor": _known_stack}, keywords, Project.none(), named=False)
    measurement = report.evidence.checks[0].measurement
    profile = measurement.variants[0].profile
    if profile is None:
        return False, measurement.unmeasured["flamegraph"]
    seen = sum(sum(counts) for path, *counts in profile.stacks() if path[0].kind == "checked")
    return seen > 0, f"py-spy found a known function in {seen} of {counted(profile.samples, 'sample')}"


def _memory(result: Check) -> tuple[bool, str]:
    peak = result.figures[result.name]["memory"].value
    return (
        peak >= 0.9 * _BYTES,
        f"a known allocation of {format_bytes(_BYTES)} showed as {format_bytes(peak)}",
    )


def _contention(result: Check) -> tuple[bool, str]:
    if result.lost_share is None:
        return False, "this system does not report how long a thread waits for a core"
    return True, f"the typical sample lost {format_percent(result.lost_share)} waiting for a core"
