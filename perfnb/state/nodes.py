"""The parts of a frozen result."""

from dataclasses import dataclass, field
from typing import Any, Literal

SPARSE = "sparse matrix"
"""The kind of a ``Keyed`` with a ``shape``, sorted flat ``positions``, and the ``values`` there."""
RAW = "device buffer"
"""The kind of a ``Keyed`` with 32-bit ``words``, and for each the code of a letter below in ``types``."""
FLOAT32, FLOAT16, INTEGER, UNSTATED, DISPUTED = b"f", b"h", b"i", b".", b"?"


def merge_types(first: Any, second: Any) -> Any:
    """What two accounts of the same words' types say together."""
    import numpy

    agreed = numpy.where((first == second) | (second == ord(UNSTATED)), first, numpy.uint8(ord(DISPUTED)))
    return numpy.where(first == ord(UNSTATED), second, agreed)


@dataclass
class Items:
    """A list, tuple or deque."""

    kind: str
    items: list[Any]
    labels: tuple[str, ...] = ()
    anchor: int = 0
    """The number by which a ``Cycle`` leads back to it, if one does."""


@dataclass
class Keyed:
    """A dict, or the named parts of something else. ``step`` formats a key as part of a path."""

    kind: str
    parts: dict[Any, Any]
    step: str = "[{!r}]"
    original: Any = None
    ordered: bool = False
    is_object: bool = False
    """Whether the parts are an object's attributes, and not what an adapter chose to stand for it."""
    equality_reads: frozenset[str] | None = None
    """The attributes that the object's own == may look at. ``None`` if it has none, or that is not known."""
    anchor: int = 0


@dataclass
class Grid:
    """An array of any library, as a NumPy array. ``precision`` names the type that set its rounding."""

    values: Any
    precision: str
    missing: Any = None
    """A mask of a column's missing values, if its library distinguishes those from NaN."""
    zone: str | None = None
    """The time zone of times, which ``values`` holds in UTC."""
    is_categorical: bool = False
    order: list[Any] | None = None
    """The categories, if they are ordered."""


@dataclass
class Table:
    """A frame of any library or, as its only column, a series."""

    kind: Literal["DataFrame", "Series"]
    rows: int
    columns: list[tuple[Any, Grid]]
    index: list[tuple[Any, Grid]] | None = None
    """Its levels, by name. Empty if the rows are only numbered, and ``None`` in a library with no index."""


@dataclass
class Unknown:
    """Something that cannot be looked at without using it up, or at all."""

    kind: str
    remedy: str = ""
    """For a lazy value, how to compute it."""


@dataclass
class Cycle:
    """A way back to a node that holds it."""

    levels_up: int
    anchor: int = field(default=0, compare=False)
