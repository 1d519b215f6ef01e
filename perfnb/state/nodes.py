"""The parts of a frozen result."""

from dataclasses import dataclass
from typing import Any


@dataclass
class Items:
    """A list, tuple or deque."""

    kind: str
    items: list[Any]
    labels: tuple[str, ...] = ()


@dataclass
class Keyed:
    """A dict, or the named parts of something else. ``step`` formats a key as part of a path."""

    kind: str
    parts: dict[Any, Any]
    step: str = "[{!r}]"
    original: Any = None
    ordered: bool = False


@dataclass
class Grid:
    """An array of any library, as a NumPy array. ``precision`` names the type that set its rounding."""

    values: Any
    precision: str


@dataclass
class Unknown:
    """Something that cannot be looked at without using it up, or at all."""

    kind: str


@dataclass
class Cycle:
    levels_up: int
