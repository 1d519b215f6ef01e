"""What the importers share: checking a foreign file's values, and putting its events in order."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from msgspec.structs import replace

from perfnb.model.gpu import GpuDevice, GpuEvent, GpuTrace, Launch, apart
from perfnb.model.units import counted

MAX_NS = 2**62
"""The largest time accepted, so that the difference of two fits a frame's 64-bit column."""
_MAX_WHOLE = 2**53

# Nsight appends the API's version, and per-thread default streams have a suffix of their own.
_SYNC_CALL = re.compile(r"((?:cuda|cu|hip)(?:Device|Stream|Event|Ctx)Synchronize)(?:_\w+)?", re.ASCII)

Call = tuple[object, int]
"""A host call: its process and its correlation id, which is unique only within that process."""


def whole(value: object) -> int | None:
    """A size or an id, or ``None`` for anything that cannot be one."""
    return value if type(value) is int and 0 <= value < _MAX_WHOLE else None


def times(start: object, end: object) -> tuple[int, int] | tuple[None, None]:
    """Validate an event's start and end. CUPTI writes two zeros for work that it could not time."""
    if type(start) is int and type(end) is int and -MAX_NS < start <= end < MAX_NS and (start or end):
        return start, end
    return None, None


def launch_of(
    grid: Sequence[object], block: Sequence[object], registers: object, shared: Sequence[object]
) -> Launch | None:
    """Build a launch shape, or ``None`` if the grid or block is incomplete. ``shared`` is summed."""
    if len(grid) != 3 or len(block) != 3:
        return None
    x, y, z, i, j, k = sizes = [whole(size) or 0 for size in (*grid, *block)]
    parts = [size for size in map(whole, shared) if size is not None]
    shared_bytes = sum(parts) if len(parts) == len(shared) else None
    return Launch((x, y, z), (i, j, k), whole(registers), shared_bytes) if all(sizes) else None


def sync_name(call: str) -> str | None:
    """The plain name of a host call that waits for the device, or ``None`` for any other call."""
    match = _SYNC_CALL.fullmatch(call)
    return match[1] if match else None


def peak_of(changes: Iterable[tuple[int, int]]) -> int | None:
    """The peak above the start, from pairs of a time and the bytes allocated or, if negative, freed."""
    ordered = sorted(changes, key=lambda change: change[0])
    level = peak = 0
    for _, size in ordered:
        level += size
        peak = max(peak, level)
    return peak if ordered else None


@dataclass
class TraceBuilder:
    """A trace while it is being read."""

    work: list[GpuEvent] = field(default_factory=list)
    calls: set[Call | None] = field(default_factory=set)
    """The host calls that submitted the work. It includes ``None`` if some work names no call."""
    syncs: list[tuple[GpuEvent, Call | None]] = field(default_factory=list)
    saw_host_calls: bool = False

    def add_work(self, event: GpuEvent, call: Call | None) -> None:
        self.work.append(event)
        self.calls.add(call)

    def device_indices(self) -> list[int]:
        return sorted({event.device for event in self.work if event.device is not None})

    def finish(
        self,
        collector: str,
        devices: Iterable[GpuDevice],
        peak_bytes: int | None,
        how_to_record_memory: str,
        gap: str | None = None,
    ) -> GpuTrace:
        blind = {}
        if not self.saw_host_calls:
            blind["gpu.syncs"] = "the trace holds none of the host's calls to the GPU runtime"
        if peak_bytes is None:
            blind["gpu.memory"] = (
                f"the trace holds no device allocations; record it with {how_to_record_memory}"
            )
        unknown = sum(event.kind == "copy" and event.direction is None for event in self.work)
        notes = (
            [f"{counted(unknown, 'transfer')} of unknown direction could not be counted"] if unknown else []
        )
        events, launches = apart(_from_zero(self.work + self._distinct_syncs()))
        return GpuTrace(
            collector,
            events,
            tuple(devices),
            submissions=None if None in self.calls else len(self.calls),
            peak_bytes=peak_bytes,
            blind=blind,
            gap=gap,
            notes=tuple(notes),
            launches=launches,
        )

    def _distinct_syncs(self) -> list[GpuEvent]:
        """The waits without duplicates.

        A driver call made by a runtime call has the same id, and is one wait.
        """
        runtime = {call for event, call in self.syncs if call and event.name.startswith("cuda")}
        return [event for event, call in self.syncs if event.name.startswith("cuda") or call not in runtime]


def _from_zero(events: list[GpuEvent]) -> tuple[GpuEvent, ...]:
    """Sort the events, untimed ones last, and count time from the first. That also drops the time of day."""
    timed = [event for event in events if event.start_ns is not None]
    timed.sort(key=lambda event: event.start_ns or 0)
    zero = (timed[0].start_ns or 0) if timed else 0
    moved = (
        replace(event, start_ns=(event.start_ns or 0) - zero, end_ns=(event.end_ns or 0) - zero)
        for event in timed
    )
    return (*moved, *(event for event in events if event.start_ns is None))
