"""The roofs of a roofline plot."""

from typing import Annotated

from msgspec import Meta

from perfnb.model.record import Record

Rate = Annotated[float, Meta(ge=1, le=1e30)]


class Ceilings(Record, frozen=True):
    """The best rates that short benchmarks reached on one device."""

    device: str
    flops_per_second: Annotated[dict[str, Rate], Meta(min_length=1)]
    """By the type of the numbers."""
    bytes_per_second: Rate
    """Of its main memory, reads and writes together."""
    method: str
    was_busy: bool = False
    """Whether the benchmarks had to wait for a core, so that the rates may be too low."""
