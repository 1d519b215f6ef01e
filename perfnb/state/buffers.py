"""How adapters describe a library's buffers: access to their numbers, and copies to and from a device."""

from collections.abc import Callable
from typing import Any, NamedTuple

from perfnb.model.gpu import Direction


class Access(NamedTuple):
    """Reads and writes a buffer's numbers, as a flat NumPy array."""

    get: Callable[[], Any]
    """The result may be a view of the buffer itself."""
    put: Callable[[Any], object]
    device_bytes: int = 0
    is_coded: bool = False
    """Whether the numbers are codes for other values, such as text, so that any new number is wrong."""
    epsilon: float = 0.0
    """The step between the buffer's own numbers near 1, where ``get`` gives a finer type."""


class Copy(NamedTuple):
    direction: Direction
    bytes: int
    device: int
    buffer: str
    offset: int | None
    """``None`` for a strided view, whose elements are no single range."""


class CudaCall(NamedTuple):
    """A library's function or method that copies between host and device, or waits for the device."""

    name: str
    """Its name in the trace."""
    owner: object
    attribute: str
    describe: Callable[..., Copy | None] | None = None
    """Describes the copy, from the call's result and then its arguments. ``None`` for a wait."""
