"""Making a golden trace from a check."""

from perfnb.model.check import Check, Figure
from perfnb.model.golden import Golden, GoldenVariant
from perfnb.model.machine import Machine
from perfnb.model.metrics import GPU_METRICS, syscall_of
from perfnb.model.syscalls import SyscallRow, SyscallTrace

# How often these are called depends on who was scheduled when, and not on the code.
UNSTEADY_CALLS = (
    frozenset(
        ("futex", "futex_wait", "futex_waitv", "futex_wake", "sched_yield", "restart_syscall", "rt_sigreturn")
    )
    | {"epoll_pwait", "epoll_pwait2", "epoll_wait", "poll", "ppoll", "pselect6", "select"}
    | {"clock_nanosleep", "nanosleep", "wait4", "waitid"}
)
GPU_COUNTS = tuple(metric for metric, dimension in GPU_METRICS.items() if dimension != "seconds")


def refusal(check: Check) -> str | None:
    """Why this run must not become a golden trace, or ``None`` if it may."""
    measurement = check.measurement
    if measurement.interrupted:
        return "the run was interrupted"
    if check.status == "fail":
        return "the check failed"
    for variant in measurement.judged:
        trace = measurement.trace_of(variant)
        if trace is None and variant.first_syscalls is not None:
            return "there was no time to count a warm run's syscalls; raise --max-time"
        if gap := (trace and trace.gap) or (variant.gpu and variant.gpu.gap):
            return f"its counts are only lower bounds: {gap}"
    return None


def golden_of(check: Check, project: str, notebook: str | None) -> Golden:
    measurement = check.measurement
    variants = {
        variant.name: GoldenVariant(
            _metrics(check.figures[variant.name], measurement.trace_of(variant)),
            calls_by_line(measurement.trace_of(variant)),
        )
        for variant in measurement.judged
    }
    return Golden(check.name, variants, machine_identity(measurement.machine), project, notebook)


def machine_identity(machine: Machine | None) -> dict[str, str]:
    if machine is None:
        return {}
    fields = ("architecture", "cores", "cpu", "interpreter", "system")
    return {field: str(getattr(machine, field)) for field in fields} | machine.environment


def calls_by_line(trace: SyscallTrace | None) -> dict[str, dict[int, int]]:
    lines: dict[str, dict[int, int]] = {}
    for row in trace.rows if trace else ():
        if row.line is not None and _gated_calls(row):
            lines.setdefault(row.syscall, {})[row.line] = _gated_calls(row)
    return lines


def traced_counts(trace: SyscallTrace) -> dict[str, float]:
    counts: dict[str, float] = {}
    for row in filter(_gated_calls, trace.rows):
        counts[f"syscalls.{row.syscall}"] = counts.get(f"syscalls.{row.syscall}", 0) + _gated_calls(row)
    return counts


def _gated_calls(row: SyscallRow) -> int:
    # What a cell's first import costs depends on the earlier cells and on cached bytecode.
    importing = (row.importing or 0) if row.line else 0
    return 0 if row.syscall in UNSTEADY_CALLS else row.calls - importing - (row.unsteady or 0)


def steady_counts(metrics: dict[str, float]) -> dict[str, float]:
    """The ``syscalls.NAME`` figures of a golden trace that are gated. Another tool's file holds more."""
    names = {metric: syscall_of(metric) for metric in metrics if metric.startswith("syscalls.")}
    return {
        metric: metrics[metric]
        for metric, name in names.items()
        if metrics[metric] and name not in UNSTEADY_CALLS
    }


def _metrics(figures: dict[str, Figure], trace: SyscallTrace | None) -> dict[str, float]:
    exact = {
        metric: figure.value for metric, figure in figures.items() if figure.basis in ("count", "samples")
    }
    kept = traced_counts(trace) if trace else {}
    if trace:
        kept["syscalls"] = sum(kept.values())
    # Storing all-zero GPU counts would make a CPU-only check need a GPU.
    if any(exact.get(metric) for metric in GPU_COUNTS):
        kept |= {metric: exact[metric] for metric in GPU_COUNTS if metric in exact}
    return kept | {metric: float(f"{exact[metric]:.3g}") for metric in ("memory", "time") if metric in exact}
