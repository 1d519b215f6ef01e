"""How an adapter states the memory that one of its library's objects holds."""

from collections.abc import Sequence
from typing import NamedTuple


class Size(NamedTuple):
    bytes: int = 0
    """What the object itself holds of the host's memory."""
    parts: Sequence[object] = ()
    """The objects that it keeps alive, which are sized in turn. Of many, only a sample is read."""
    device_bytes: int = 0
    """What it holds of a GPU's memory."""
