"""What an adapter uses to freeze a library's value: to turn it into nodes that can be compared."""

from collections.abc import Callable
from typing import Any, Protocol

from perfnb.state.layout import ATOMS
from perfnb.state.narrow_floats import NARROW_FLOATS
from perfnb.state.nodes import Grid, Keyed, Unknown


class Freezer(Protocol):
    reading: Callable[[int], None]
    """Call this with the size of each array before it is read back from a device."""

    def freeze(self, value: Any) -> Any:
        """The node for any value."""

    def all(self, values: Any) -> list[Any]:
        """The node for each value."""

    def parts(self, kind: str, original: Any = None, /, **parts: Any) -> Keyed:
        """A node with named parts. If the ``original`` defines its own ==, that decides."""

    def attributes(self, value: Any) -> dict[str, Any]:
        """An object's attributes, not yet frozen, without its bookkeeping."""


Converter = Callable[[Any, Freezer], Any]
"""Gives a node that shares nothing changeable with the value, or ``None`` to compare it as any object."""


def unknown(kind: str, remedy: str = "") -> Converter:
    """A converter for values that cannot be compared.

    ``remedy`` says how to compute a lazy one: "call .run()".
    """
    return lambda value, freezer: Unknown(kind, remedy)


def grid(values: Any, freezer: Freezer) -> Grid | Keyed:
    """The node for a NumPy array, which it takes over: pass a copy."""
    if values.dtype.names:
        return Keyed("structured array", {name: grid(values[name], freezer) for name in values.dtype.names})
    return plain_grid(values, freezer)


def plain_grid(values: Any, freezer: Freezer) -> Grid:
    """As ``grid``, for an array without fields."""
    if values.dtype == object:
        flat = values.reshape(-1)
        if not ATOMS.issuperset(map(type, flat)):
            for index, item in enumerate(flat):
                flat[index] = freezer.freeze(item)
        values = flat.reshape(values.shape)
    name = values.dtype.name
    return Grid(values.astype("f4") if name in NARROW_FLOATS else values, name)
