"""The GPU rules that judge times. Each has a floor in nanoseconds, so that a tiny cell does not warn."""

from collections import Counter

from perfnb.judge.gpu.activity import intervals_of, total_bytes
from perfnb.judge.gpu.intervals import covered
from perfnb.judge.gpu.timeline import Timeline, duration_ns
from perfnb.judge.rule_hit import RuleHit, format_ns, heaviest_line, mostly_from
from perfnb.model.gpu import GpuEvent
from perfnb.model.units import counted, format_bytes, format_percent

MIN_LOSS_NS = 1_000_000
PCIE_SHARE_OF_WORK = 0.5
PCIE_SHARE_OF_RUN = 0.1
MIN_PAGEABLE_BYTES = 1_000_000
"""Pinning memory costs more than it saves on smaller copies."""
PAGEABLE_SHARE_OF_BUSY = 0.25
SHORT_KERNEL_NS = 10_000
"""About what a launch from Python costs the host."""
MIN_SHORT_KERNELS = 100
LAUNCH_SHARE_OF_RUN = 0.25
PAUSE_NS = 1_000_000
"""A wait this long is the host doing something else, not the cost of a launch."""
MIN_IDLE_NS = 50_000_000
IDLE_SHARE_OF_RUN = 0.5


def pcie_bottleneck(timeline: Timeline, threshold: float = PCIE_SHARE_OF_WORK) -> RuleHit | None:
    transfers = timeline.activity.transfers
    transfer_ns = covered(intervals_of(transfers))
    if transfer_ns < max(MIN_LOSS_NS, PCIE_SHARE_OF_RUN * timeline.run_ns):
        return None
    kernel_ns = covered(intervals_of(timeline.activity.kernels))
    share = transfer_ns / (transfer_ns + kernel_ns)
    if share <= threshold:
        return None
    line, size = _slowest_line(transfers), total_bytes(transfers)
    return RuleHit(
        f"copying {'data' if size is None else format_bytes(size)} between host and device took "
        f"{format_ns(transfer_ns)}, {format_percent(transfer_ns / timeline.run_ns)} of the run, "
        f"against {format_ns(kernel_ns)} of kernels{mostly_from(line)}",
        "keep data on the device between steps, send a smaller dtype, or overlap the copies with kernels "
        "on a second stream",
        share,
        threshold,
        line,
    )


def pageable_transfer(timeline: Timeline, threshold: float = PAGEABLE_SHARE_OF_BUSY) -> RuleHit | None:
    copies = [
        copy
        for copy in timeline.activity.transfers
        if copy.memory == "pageable" and (copy.bytes or 0) >= MIN_PAGEABLE_BYTES
    ]
    pageable_ns = covered(intervals_of(copies))
    if pageable_ns < max(MIN_LOSS_NS, threshold * timeline.busy_ns):
        return None
    line, share = _slowest_line(copies), pageable_ns / timeline.busy_ns
    return RuleHit(
        f"{counted(len(copies), 'transfer')} moved {format_bytes(total_bytes(copies) or 0)} through pageable "
        f"host memory in {format_ns(pageable_ns)}, {format_percent(share)} of the device's busy time"
        f"{mostly_from(line)}",
        "reuse a pinned host array (cupyx.empty_pinned, or pin_memory in PyTorch), which the driver copies "
        "directly and can overlap with kernels",
        share,
        threshold,
        line,
    )


def launch_bound(timeline: Timeline, threshold: float = LAUNCH_SHARE_OF_RUN) -> RuleHit | None:
    count = running_ns = 0
    waits: Counter[int | None] = Counter()
    for event, wait_ns in timeline.waits():
        if event.kind == "kernel" and wait_ns < PAUSE_NS and (own_ns := duration_ns(event)) < SHORT_KERNEL_NS:
            count += 1
            running_ns += own_ns
            waits[event.line] += wait_ns
    waiting_ns = waits.total()
    # Short kernels that were queued ahead, or replayed from a graph, leave the device no time to wait.
    min_ns = max(MIN_LOSS_NS, running_ns, threshold * timeline.run_ns)
    if count < MIN_SHORT_KERNELS or waiting_ns < min_ns:
        return None
    line, share = heaviest_line(waits), waiting_ns / timeline.run_ns
    return RuleHit(
        f"{count:,} kernels ran for {format_ns(running_ns / count)} on average, and the device waited "
        f"{format_ns(waiting_ns)} for their launches, {format_percent(share)} of the run{mostly_from(line)}",
        "give each launch more work: batch the inputs, fuse the operations (cupy.fuse, torch.compile) "
        "or replay them as a CUDA graph",
        share,
        threshold,
        line,
    )


def gpu_idle(timeline: Timeline, threshold: float = IDLE_SHARE_OF_RUN) -> RuleHit | None:
    # Host work before the first event or after the last starves nothing: the cell may be mostly CPU code.
    pauses = [(event.line, wait_ns) for event, wait_ns in timeline.waits() if wait_ns >= PAUSE_NS]
    by_line: Counter[int | None] = Counter()
    for line, wait_ns in pauses:
        by_line[line] += wait_ns
    idle_ns = by_line.total()
    if idle_ns < max(MIN_IDLE_NS, threshold * timeline.run_ns):
        return None
    line, share = heaviest_line(by_line), idle_ns / timeline.run_ns
    return RuleHit(
        f"the GPU sat idle for {format_ns(idle_ns)}, {format_percent(share)} of the run, in "
        f"{counted(len(pauses), 'pause')} of up to {format_ns(max(wait_ns for _, wait_ns in pauses))}"
        f"{'' if line is None else f', waiting longest for line {line}'}",
        "move the host's work (loading, preparing, compiling) ahead of the GPU's, or do it while kernels run",
        share,
        threshold,
        line,
    )


def _slowest_line(events: list[GpuEvent]) -> int | None:
    times: Counter[int | None] = Counter()
    for event in events:
        times[event.line] += duration_ns(event)
    return heaviest_line(times)
