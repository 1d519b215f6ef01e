"""Breaking a trace down by direction, stream, line and buffer, at a size that does not grow with it."""

import heapq
from collections import Counter, defaultdict
from typing import get_args

from perfnb.judge.gpu.activity import (
    NS_PER_SECOND,
    Activity,
    all_intervals,
    is_scalar_sync,
    span_of,
    total_bytes,
)
from perfnb.judge.gpu.intervals import Interval, covered, merged, overlap
from perfnb.model.gpu import (
    BufferRange,
    Direction,
    Flow,
    GpuEvent,
    GpuKernel,
    GpuLine,
    GpuSummary,
    Lane,
    Launch,
)

MAX_KERNELS, MAX_NAME = 20, 72
MAX_LANES = 64
MAX_LINES = 100
MAX_RANGES = 100


def summary_of(activity: Activity, unmeasured: dict[str, str]) -> GpuSummary:
    span, busy = _span_and_busy(activity)
    return GpuSummary(
        flows=tuple(_flow(activity, each) for each in get_args(Direction) if activity.copied(each)),
        lanes=_lanes(activity),
        lines=_lines(activity.trace.events),
        ranges=_ranges(activity),
        span_seconds=span,
        busy_seconds=busy,
        overlap_seconds=_overlap(activity),
        unmeasured=unmeasured,
        kernels=_kernels(activity),
    )


def _seconds(intervals: list[Interval] | None) -> float | None:
    return None if intervals is None else covered(intervals) / NS_PER_SECOND


def _span_and_busy(activity: Activity) -> tuple[float | None, float | None]:
    intervals = all_intervals(activity.work) if activity.has_clock else None
    return span_of(intervals) / NS_PER_SECOND if intervals else None, _seconds(intervals)


def _overlap(activity: Activity) -> float | None:
    if not activity.has_clock:
        return None
    transfers, kernels = all_intervals(activity.transfers), all_intervals(activity.kernels)
    return None if transfers is None or kernels is None else overlap(transfers, kernels) / NS_PER_SECOND


def _flow(activity: Activity, direction: Direction) -> Flow:
    copies = activity.copied(direction)
    size = total_bytes(copies)
    intervals = None if activity.why_untimed("gpu.transfer_time") else all_intervals(copies)
    duration_ns = sum(end - start for start, end in intervals or ())
    speed = size * NS_PER_SECOND / duration_ns if size is not None and duration_ns else None
    pageable = pinned = None
    if all(copy.memory for copy in copies):
        pageable = total_bytes(copy for copy in copies if copy.memory == "pageable")
        pinned = total_bytes(copy for copy in copies if copy.memory == "pinned")
    return Flow(direction, len(copies), size, _seconds(intervals), speed, pageable, pinned)


def _none_last(number: int | None) -> tuple[bool, int]:
    return number is None, number or 0


def _lanes(activity: Activity) -> tuple[Lane, ...]:
    groups: defaultdict[tuple[int | None, int | None], list[GpuEvent]] = defaultdict(list)
    for event in activity.work:
        groups[event.device, event.stream].append(event)
    lanes = [
        Lane(*key, len(events), _seconds(all_intervals(events)) if activity.has_clock else None)
        for key, events in heapq.nlargest(MAX_LANES, groups.items(), key=lambda item: len(item[1]))
    ]
    return tuple(sorted(lanes, key=lambda lane: (_none_last(lane.device), _none_last(lane.stream))))


def _kernels(activity: Activity) -> tuple[GpuKernel, ...]:
    groups: defaultdict[tuple[str, Launch], list[GpuEvent]] = defaultdict(list)
    for event, launch in activity.trace.with_launches():
        if launch:
            groups[event.name, launch].append(event)
    kernels = []
    for (name, launch), events in groups.items():
        intervals = all_intervals(events) if activity.has_clock else None
        seconds = None if intervals is None else sum(end - start for start, end in intervals) / NS_PER_SECOND
        kernels.append(
            GpuKernel(name[:MAX_NAME] + "…" * (len(name) > MAX_NAME), launch, len(events), seconds)
        )
    return tuple(heapq.nlargest(MAX_KERNELS, kernels, key=lambda each: (each.seconds or 0.0, each.launches)))


def _lines(events: tuple[GpuEvent, ...]) -> tuple[GpuLine, ...]:
    groups: defaultdict[int | None, list[GpuEvent]] = defaultdict(list)
    for event in events:
        groups[event.line].append(event)
    busiest = heapq.nlargest(MAX_LINES, groups, key=lambda line: len(groups[line]))
    return tuple(_line(line, groups[line]) for line in sorted(busiest, key=_none_last))


def _line(line: int | None, events: list[GpuEvent]) -> GpuLine:
    kinds = Counter(event.kind for event in events)
    copies = [event for event in events if event.kind == "copy"]
    up = [copy for copy in copies if copy.direction == "h2d"]
    down = [copy for copy in copies if copy.direction == "d2h"]
    scalars = sum(map(is_scalar_sync, down))
    return GpuLine(
        line=line,
        uploads=len(up),
        h2d_bytes=total_bytes(up),
        readbacks=len(down) - scalars,
        scalar_syncs=scalars,
        d2h_bytes=total_bytes(down),
        launches=kinds["kernel"],
        syncs=kinds["sync"],
    )


def _ranges(activity: Activity) -> tuple[BufferRange, ...]:
    touched: defaultdict[tuple[str, Direction], list[Interval]] = defaultdict(list)
    for direction, copies in activity.copies.items():
        for copy in copies:
            if direction and copy.buffer is not None and copy.offset is not None and copy.bytes:
                touched[copy.buffer, direction].append((copy.offset, copy.offset + copy.bytes))
    ranges = (BufferRange(*key, *each) for key, intervals in touched.items() for each in merged(intervals))
    longest = heapq.nlargest(MAX_RANGES, ranges, key=lambda each: each.end - each.start)
    return tuple(sorted(longest, key=lambda each: (each.buffer, each.direction, each.start)))
