"""Each ``gpu.*`` metric as a figure, or as the reason why there is none."""

from perfnb.judge.gpu.activity import NS_PER_SECOND, Activity, intervals_of, is_scalar_sync, total_bytes
from perfnb.judge.gpu.intervals import covered
from perfnb.model.check import Figure
from perfnb.model.gpu import GpuEvent
from perfnb.model.metrics import GPU_METRICS

Outcome = Figure | str

_FROM_COPIES = ("gpu.h2d_bytes", "gpu.d2h_bytes", "gpu.readbacks", "gpu.scalar_syncs", "gpu.transfer_time")


def outcomes_of(activity: Activity) -> dict[str, Outcome]:
    trace = activity.trace
    readbacks, scalar_syncs = _readbacks(activity)
    seen: dict[str, Outcome] = {
        "gpu.h2d_bytes": _bytes(activity.copied("h2d"), "host-to-device"),
        "gpu.d2h_bytes": _bytes(activity.copied("d2h"), "device-to-host"),
        "gpu.launches": Figure(len(activity.kernels), "count"),
        "gpu.submissions": _told(trace.submissions, "which host calls handed work to the device"),
        "gpu.readbacks": readbacks,
        "gpu.scalar_syncs": scalar_syncs,
        "gpu.syncs": Figure(len(trace.events) - len(activity.work), "count"),
        "gpu.kernel_time": activity.why_untimed("gpu.kernel_time") or _time(activity.kernels, "kernels"),
        "gpu.transfer_time": activity.why_untimed("gpu.transfer_time")
        or _time(activity.transfers, "host-device copies"),
        "gpu.memory": _told(trace.peak_bytes, "device allocations"),
    }
    # A copy of unknown direction may have crossed the bus either way.
    partial = GPU_METRICS if trace.gap else _FROM_COPIES if activity.copied(None) else ()
    outcomes: dict[str, Outcome] = {}
    for metric in GPU_METRICS:
        outcome = seen[metric]
        # A software adapter is the more useful explanation, so it comes before a missing clock.
        if not (activity.software and GPU_METRICS[metric] == "seconds"):
            outcome = trace.blind.get(metric, outcome)
        if isinstance(outcome, Figure) and metric in partial:
            outcome = Figure(outcome.value, "lower bound")
        outcomes[metric] = outcome
    return outcomes


def _told(value: int | None, what: str) -> Outcome:
    return f"the trace does not record {what}" if value is None else Figure(value, "count")


def _bytes(copies: list[GpuEvent], direction: str) -> Outcome:
    total = total_bytes(copies)
    if total is None:
        missing = sum(copy.bytes is None for copy in copies)
        return f"the trace gives no size for {missing:,} of {len(copies):,} {direction} copies"
    return Figure(total, "count")


def _readbacks(activity: Activity) -> tuple[Outcome, Outcome]:
    copies = activity.copied("d2h")
    size = _bytes(copies, "device-to-host")
    if isinstance(size, str):
        reason = f"{size}, so readbacks cannot be told from scalar syncs"
        return reason, reason
    scalars = sum(map(is_scalar_sync, copies))
    return Figure(len(copies) - scalars, "count"), Figure(scalars, "count")


def _time(events: list[GpuEvent], what: str) -> Outcome:
    intervals = intervals_of(events)
    if events and not intervals:
        return f"the trace has no times for its {what}"
    return Figure(
        covered(intervals) / NS_PER_SECOND, "run" if len(intervals) == len(events) else "lower bound"
    )
