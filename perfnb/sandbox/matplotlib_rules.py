"""How to save matplotlib's objects, its settings and pyplot's list of figures."""

import itertools
import sys
from typing import Any
from weakref import WeakSet

from perfnb.state.slots import Attributes, Slot, Value, Watched, same_objects
from perfnb.state.visitor import Rule, Visitor, attributes

# The first figure chooses these, and starts a back end that cannot be stopped.
_BACK_END = ("backend", "backend_fallback", "interactive")


class Settings(Slot):
    """``rcParams``, which ``rc`` and ``style.use`` change without the code naming it."""

    __slots__ = ()
    is_data = False

    def read(self) -> dict[str, Any]:
        return {name: value for name, value in dict.items(self.target) if name not in _BACK_END}

    def holds(self, state: dict[str, Any]) -> bool:
        return same_objects(self.read().values(), state.values())  # a colour may be an array

    def write(self, state: dict[str, Any]) -> None:
        dict.update(self.target, state)


class OpenFigures(Slot):
    """Takes a silent variant's new figures off pyplot's list, so that only the last variant's are shown."""

    __slots__ = ("_set_aside",)
    is_data = False

    def __init__(self) -> None:
        super().__init__(None)
        self._set_aside: WeakSet[Any] = WeakSet()

    def read(self) -> list[Any]:
        return list(_managers().values())

    def write(self, state: list[Any]) -> None:
        self._set_aside.update(self.read())
        _managers().clear()
        # A figure that the code closed may have lost its window, so it stays closed.
        _managers().update((each.num, each) for each in state if each in self._set_aside)
        self._set_aside.difference_update(state)


def _managers() -> Any:
    helpers = sys.modules.get("matplotlib._pylab_helpers")
    return helpers.Gcf.figs if helpers else {}


def _artist(value: Any, visit: Visitor) -> None:
    if getattr(value, "figure", None) is not None:
        visit.block("a pyplot figure")
    else:
        attributes(value, visit)


def _follow_but(value: Any, visit: Visitor, skipped: str) -> None:
    visit.follow([item for name, item in vars(value).items() if name != skipped])


def _callbacks(value: Any, visit: Visitor) -> None:
    """Every norm and artist has one. Its counter cannot be set back, but a new one can take its place."""
    visit.save(Value(value, _next_id, _set_next_id, is_data=False))
    _follow_but(value, visit, "_cid_gen")


def _next_id(registry: Any) -> int:
    return int(repr(registry._cid_gen).removeprefix("count(").removesuffix(")"))  # next() would use it up


def _set_next_id(registry: Any, number: int) -> None:
    registry._cid_gen = itertools.count(number)


def _transform(value: Any, visit: Visitor) -> None:
    """Its weak links to the transforms built on it come and go with them, and must not be put back."""
    visit.save(Attributes(vars(value), type(value)))
    _follow_but(value, visit, "_parents")


def _mesh(value: Any, visit: Visitor) -> None:
    """Also for the native helpers of the same names, in which only a copy of the mask can change."""
    if getattr(value, "_cpp_triangulation", None) is not None:
        visit.save(Watched(value, lambda each: id(each.mask), "the mask of a triangulation"))
    attributes(value, visit)


RULES: dict[str, Rule] = {
    "matplotlib.Artist": _artist,
    "matplotlib.CallbackRegistry": _callbacks,
    "matplotlib.TransformNode": _transform,
    **dict.fromkeys(("matplotlib.Triangulation", "matplotlib.TrapezoidMapTriFinder"), _mesh),
}
