"""A device's peak compute rate and memory bandwidth, for a roofline plot."""

from typing import Annotated

from msgspec import Meta

from perfnb.model.record import Record

Rate = Annotated[float, Meta(ge=1, le=1e30)]


class Ceilings(Record, frozen=True):
    """The best rates that short benchmarks reached on one device."""

    device: str
    flops_per_second: Annotated[dict[str, Rate], Meta(min_length=1)]
    """The peak rate for each floating-point type."""
    bytes_per_second: Rate
    """The bandwidth of its main memory, counting reads and writes together."""
    method: str
    was_busy: bool = False
    """Whether the benchmarks had to wait for a core, so that the rates may be too low."""
