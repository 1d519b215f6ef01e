"""A trace's events grouped by kind, and whether their times can be trusted."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from perfnb.judge.gpu.intervals import Interval
from perfnb.model.gpu import SCALAR_BYTES, Direction, GpuEvent, GpuTrace

NS_PER_SECOND = 10**9


@dataclass(frozen=True)
class Activity:
    """A trace's events grouped by kind. Each list keeps the trace's order."""

    trace: GpuTrace
    work: list[GpuEvent]
    """What occupies a device: everything but the host's waits."""
    kernels: list[GpuEvent]
    transfers: list[GpuEvent]
    """The copies between the host and a device."""
    copies: dict[Direction | None, list[GpuEvent]]
    software: bool

    def copied(self, direction: Direction | None) -> list[GpuEvent]:
        return self.copies.get(direction, [])

    def why_untimed(self, metric: str) -> str | None:
        """Why ``gpu.kernel_time`` or ``gpu.transfer_time`` cannot be trusted for this trace, or ``None``."""
        if self.software:
            names = [device.name for device in self.trace.devices if device.source == "software"]
            which = names[0] if names else "the device"
            return (
                f"{which} is a software adapter, whose times say nothing about a real GPU; run on a "
                "physical GPU"
            )
        blind = self.trace.blind
        # Kernels that cannot be seen did not take zero seconds.
        return blind.get(metric) or (blind.get("gpu.launches") if metric == "gpu.kernel_time" else None)

    @property
    def has_clock(self) -> bool:
        """Whether the collector times all kinds of work, so that a pause in its events is an idle device."""
        return not (self.why_untimed("gpu.kernel_time") or self.why_untimed("gpu.transfer_time"))


def activity_of(trace: GpuTrace) -> Activity:
    work = [event for event in trace.events if event.kind != "sync"]
    kernels: list[GpuEvent] = []
    transfers: list[GpuEvent] = []
    copies: dict[Direction | None, list[GpuEvent]] = {}
    for event in work:
        if event.kind == "kernel":
            kernels.append(event)
        elif event.kind == "copy":
            copies.setdefault(event.direction, []).append(event)
            if event.direction in ("h2d", "d2h"):
                transfers.append(event)
    sources = {device.source for device in trace.devices} | {event.source for event in trace.events}
    return Activity(trace, work, kernels, transfers, copies, "software" in sources)


def intervals_of(events: Iterable[GpuEvent]) -> list[Interval]:
    """The times of those events that have valid ones."""
    return [
        (start, end)
        for event in events
        if (start := event.start_ns) is not None and (end := event.end_ns) is not None and start <= end
    ]


def all_intervals(events: Sequence[GpuEvent]) -> list[Interval] | None:
    """The times of all the events, in their order, or ``None`` if any lacks them."""
    intervals = intervals_of(events)
    return intervals if len(intervals) == len(events) else None


def span_of(intervals: list[Interval]) -> int:
    return max(end for _, end in intervals) - min(start for start, _ in intervals)


def total_bytes(events: Iterable[GpuEvent]) -> int | None:
    """The events' total size, or ``None`` if any size is unknown."""
    total = 0
    for event in events:
        if event.bytes is None:
            return None
        total += event.bytes
    return total


def is_scalar_sync(event: GpuEvent) -> bool:
    return event.direction == "d2h" and event.bytes is not None and event.bytes <= SCALAR_BYTES
