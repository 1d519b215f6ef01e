"""When the devices worked and when they waited, for a trace whose times can be trusted."""

from collections.abc import Iterator
from dataclasses import dataclass

from perfnb.judge.gpu.activity import Activity, all_intervals
from perfnb.model.gpu import GpuEvent


@dataclass(frozen=True)
class Timeline:
    activity: Activity
    run_ns: int
    busy_ns: int
    events: list[GpuEvent]
    """All the work, in the order in which it started."""
    waits_ns: list[int]
    """For each event, how long every device had been idle when it started. The first waited for nothing."""

    def waits(self) -> Iterator[tuple[GpuEvent, int]]:
        return zip(self.events, self.waits_ns, strict=True)


def timeline_of(activity: Activity) -> Timeline | None:
    """Build the timeline, or ``None`` if any work was unseen or untimed: it would look like idle time."""
    if activity.trace.gap or not activity.has_clock:
        return None
    events = sorted(activity.work, key=lambda event: event.start_ns or 0)
    intervals = all_intervals(events)
    if not intervals:
        return None
    waits, busy_until = [], intervals[0][0]
    for start, end in intervals:
        waits.append(start - busy_until if start > busy_until else 0)
        if end > busy_until:
            busy_until = end
    span_ns = busy_until - intervals[0][0]
    # The work can outlast the host's clock, and no share of the run should exceed the whole.
    run_ns = max(activity.trace.run_ns or 0, span_ns)
    return Timeline(activity, run_ns, span_ns - sum(waits), events, waits) if run_ns else None


def duration_ns(event: GpuEvent) -> int:
    """The duration of a timeline's event, which always has a start and an end."""
    return (event.end_ns or 0) - (event.start_ns or 0)
