"""Vendor-neutral records of what a GPU did during one run."""

from collections.abc import Iterator, Sequence
from itertools import chain, repeat
from typing import Literal

from msgspec.structs import asdict, astuple

from perfnb.model.record import Record

Kind = Literal["copy", "kernel", "memset", "sync"]
Direction = Literal["h2d", "d2h", "d2d", "h2h"]
HostMemory = Literal["pageable", "pinned"]
Origin = Literal["physical", "software", "imported"]

SCALAR_BYTES = 16
"""A readback of at most this size is a scalar sync: its cost is the wait, not the data."""


class Launch(Record, frozen=True, array_like=True, gc=False):
    """The shape in which a kernel was launched, and what it needs."""

    grid: tuple[int, int, int]
    block: tuple[int, int, int]
    registers: int | None
    """Registers per thread."""
    shared_bytes: int | None
    """Shared memory per block, static and dynamic together."""


class GpuEvent(Record, frozen=True, array_like=True, gc=False):
    """One copy, kernel or memset on a device, or one wait of the host for a device."""

    kind: Kind
    name: str
    source: Origin
    start_ns: int | None = None
    """From the start of the trace. ``None`` where the collector has no valid time."""
    end_ns: int | None = None
    direction: Direction | None = None
    bytes: int | None = None
    device: int | None = None
    stream: int | None = None
    memory: HostMemory | None = None
    """For a copy to or from the host, the kind of memory on the host's side."""
    line: int | None = None
    buffer: str | None = None
    """A name for the device buffer, stable within one trace, if the API reveals it."""
    offset: int | None = None
    """With ``bytes``, the range of ``buffer`` that was touched."""


class ShapedEvent(GpuEvent, frozen=True, array_like=True, gc=False):
    """An event paired with its launch shape, for sorting and grouping. Stored events have no such field."""

    launch: Launch | None = None


def shaped(event: GpuEvent, launch: Launch | None) -> GpuEvent:
    return ShapedEvent(**asdict(event), launch=launch) if launch else event


def apart(events: Sequence[GpuEvent]) -> tuple[tuple[GpuEvent, ...], tuple[Launch | None, ...]]:
    """Split shaped events into a trace's ``events`` and ``launches``."""
    launches = tuple(event.launch if isinstance(event, ShapedEvent) else None for event in events)
    plain = (GpuEvent(*astuple(each)[:-1]) if isinstance(each, ShapedEvent) else each for each in events)
    return tuple(plain), launches if any(launches) else ()


class GpuDevice(Record, frozen=True):
    index: int
    """The number that events use for this device."""
    name: str
    api: str
    """Such as "CUDA", "ROCm" or "wgpu on Vulkan"."""
    source: Origin
    driver: str | None = None
    memory_bytes: int | None = None


class GpuTrace(Record, frozen=True):
    collector: str
    """Such as "CUPTI", "CuPy hooks", "wgpu", "PyTorch profiler" or "Nsight Systems"."""
    events: tuple[GpuEvent, ...]
    """In the order in which they started, as far as that is known."""
    devices: tuple[GpuDevice, ...]
    run_ns: int | None = None
    """How long the live run took. An imported trace has only the span of its events."""
    submissions: int | None = None
    """The host calls that handed work to a device: a wgpu submit; a CUDA launch, copy or graph launch."""
    peak_bytes: int | None = None
    """The peak of device memory above the start."""
    blind: dict[str, str] = {}  # noqa: RUF012 (msgspec copies it)
    """For each ``gpu.*`` metric that this collector cannot see at all, the cause and the remedy."""
    gap: str | None = None
    """Why events may be missing. The metrics that remain are then lower bounds."""
    notes: tuple[str, ...] = ()
    omitted: int = 0
    """The events left out of this copy of the evidence, to keep a notebook small. They were analysed."""
    launches: tuple[Launch | None, ...] = ()
    """The launch shape of each event. Empty if none is known."""
    new_uploads: tuple[int, ...] = ()
    """The ``start_ns`` of each upload whose contents were seen to follow no earlier readback of its size."""

    def with_launches(self) -> Iterator[tuple[GpuEvent, Launch | None]]:
        return zip(self.events, chain(self.launches, repeat(None)), strict=False)


class GpuLoad(Record, frozen=True):
    """What else affected a device's speed while code was timed on it."""

    others: int
    """The other processes that worked on it."""
    throttles: tuple[str, ...]
    """Why its clock was throttled."""
    gap: str = ""
    """Why some of that could not be seen."""

    @property
    def worst_slowdown(self) -> float:
        """The largest slowdown that sharing the GPU could have caused.

        Processes take turns on a GPU. A cold cache or a lower clock is assumed to at most double that.
        """
        return 2.0 * (1 + max(0, self.others)) if self.others or self.throttles else 1.0


class Flow(Record, frozen=True):
    """The copies in one direction. A total is ``None`` if the figure is missing for any copy."""

    direction: Direction
    copies: int
    bytes: int | None
    seconds: float | None
    """The union of their intervals."""
    bytes_per_second: float | None
    """Their bytes over the sum of their durations: the speed of a typical byte's copy."""
    pageable_bytes: int | None
    pinned_bytes: int | None


class Lane(Record, frozen=True):
    """One stream of one device."""

    device: int | None
    stream: int | None
    events: int
    busy_seconds: float | None


class BufferRange(Record, frozen=True):
    """A stretch of one buffer that copies touched. Overlapping and adjacent ones are merged."""

    buffer: str
    direction: Direction
    start: int
    end: int


class GpuLine(Record, frozen=True):
    """What one line of the cell asked of the devices."""

    line: int | None
    uploads: int
    h2d_bytes: int | None
    readbacks: int
    scalar_syncs: int
    d2h_bytes: int | None
    launches: int
    syncs: int


class GpuKernel(Record, frozen=True):
    """The launches of one kernel in one shape."""

    name: str
    launch: Launch
    launches: int
    seconds: float | None
    """The sum of their durations, or ``None`` if any has none."""


class GpuSummary(Record, frozen=True):
    """The analysis of a trace, beyond its metrics. Its size does not grow with the number of events."""

    flows: tuple[Flow, ...]
    lanes: tuple[Lane, ...]
    lines: tuple[GpuLine, ...]
    ranges: tuple[BufferRange, ...]
    span_seconds: float | None
    """From the first start to the last end of any copy, kernel or memset."""
    busy_seconds: float | None
    overlap_seconds: float | None
    """The time during which a host-device copy and a kernel were both running."""
    unmeasured: dict[str, str]
    """For each ``gpu.*`` metric that has no figure, why."""
    kernels: tuple[GpuKernel, ...] = ()
    """The costliest kernels among those whose launch shape is known."""
