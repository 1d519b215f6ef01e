"""The metrics' names, which budgets, frames and reports share."""

from perfnb.model.units import Dimension

_PLAIN: Dimension = "count"

HOST_METRICS: dict[str, Dimension] = {
    "time": "seconds",
    "cpu": "seconds",
    "memory": "bytes",
    "syscalls": "count",
    "first.time": "seconds",
    "first.syscalls": "count",
}
GPU_METRICS: dict[str, Dimension] = {
    "gpu.h2d_bytes": "bytes",
    "gpu.d2h_bytes": "bytes",
    "gpu.launches": "count",
    "gpu.submissions": "count",
    "gpu.readbacks": "count",
    "gpu.scalar_syncs": "count",
    "gpu.syncs": "count",
    "gpu.kernel_time": "seconds",
    "gpu.transfer_time": "seconds",
    "gpu.memory": "bytes",
}
RATE_METRICS = {"gflops": "GFLOP/s", "gb_per_s": "GB/s"}
"""The throughput metrics and their labels. Each is the stated work, in billions, divided by ``time``."""
METRICS = HOST_METRICS | GPU_METRICS | dict.fromkeys(RATE_METRICS, _PLAIN)


def dimension_of(metric: str) -> Dimension:
    return METRICS.get(metric, "count")  # the rest are syscalls.NAME and first.syscalls.NAME


def syscall_of(metric: str) -> str | None:
    """Return NAME for ``syscalls.NAME`` and ``first.syscalls.NAME``."""
    family, _, name = metric.rpartition(".")
    return name if family in ("syscalls", "first.syscalls") else None


def collector_of(metric: str) -> str:
    """Return "time", "memory", "syscalls" or "gpu": what must work for the metric to exist."""
    family = metric.removeprefix("first.").partition(".")[0]
    return "time" if family == "cpu" or family in RATE_METRICS else family
