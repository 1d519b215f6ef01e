"""The results of testing a GPU adapter."""

from perfnb.model.gpu import GpuDevice
from perfnb.model.record import Record


class Limit(Record, frozen=True):
    """A device limit that was requested. ``granted`` is ``None`` if the request was refused."""

    name: str
    requested: int
    granted: int | None


class Allocation(Record, frozen=True):
    bytes: int
    succeeded: bool
    error: str | None = None


class Transfer(Record, frozen=True):
    """The transfer speed in one direction, "h2d" or "d2h".

    A copy takes the latency, plus its bytes over the bandwidth.
    """

    direction: str
    latency_seconds: float
    bytes_per_second: float | None


class AdapterProbe(Record, frozen=True):
    device: GpuDevice
    limits: tuple[Limit, ...] = ()
    round_trip: bool | None = None
    """Whether data came back from the device unchanged."""
    allocations: tuple[Allocation, ...] = ()
    transfers: tuple[Transfer, ...] = ()
    error: str | None = None
    """What cut the probe short, if anything did."""


class ProbeResult(Record, frozen=True):
    adapters: tuple[AdapterProbe, ...]
    unavailable: dict[str, str]
    """For each API without an adapter ("CUDA", "wgpu"), the cause and the remedy."""
