"""Process-wide state that any code can change without naming it, and that can be put back."""

import os
import sys
import warnings
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Any

from perfnb import adapters
from perfnb.sandbox.origin import is_users_class
from perfnb.sandbox.traversal import SETTINGS
from perfnb.sandbox.walk import Walk
from perfnb.state.slots import Items, Setting, Slot

_RANDOM = "the global random state"


def add_random_state(walk: Walk) -> None:
    walk.add_object(getattr(sys.modules.get("random"), "_inst", None), _RANDOM)
    for adapter in adapters.loaded():
        _add(walk, adapter.random_streams(walk.attributes), _RANDOM)


def add_settings(walk: Walk) -> None:
    walk.add_slot(_OpenObjects(), "what a library keeps open")
    _add(walk, [os.environ, Items(sys.path, list), Items(warnings.filters, list)], SETTINGS)
    _add(walk, [Setting(sys.modules.get(name), get, put) for name, get, put in _SETTINGS], SETTINGS)
    if (logging := sys.modules.get("logging")) and "getLogger" in walk.attributes:
        filters = [each for logger in _loggers(logging) for each in logger.filters]
        _add(walk, [each for each in filters if is_users_class(type(each))], "a logger's filter")
    for adapter in adapters.loaded():
        _add(walk, adapter.settings(), SETTINGS)


def _add(walk: Walk, items: Iterable[object], label: str) -> None:
    for item in items:
        if isinstance(item, Slot):
            with suppress(AttributeError):  # not imported, half imported, or a version without it
                item.read()
                walk.add_slot(item, label)
        else:
            walk.add_object(item, label)


class _OpenObjects(Slot):
    """Every library's ``open_objects``. One that is imported in mid-run counts as having had none."""

    __slots__ = ()
    is_data = False

    def __init__(self) -> None:
        super().__init__({})

    def _slots(self) -> list[Slot]:
        for adapter in adapters.loaded():
            if adapter not in self.target:
                self.target[adapter] = adapter.open_objects()
        return [slot for slot in self.target.values() if slot]

    def read(self) -> dict[Slot, Any]:
        return {slot: slot.read() for slot in self._slots()}

    def holds(self, state: dict[Slot, Any]) -> bool:
        return all(slot.holds(state.get(slot, [])) for slot in self._slots())

    def write(self, state: dict[Slot, Any]) -> None:
        for slot in self._slots():
            slot.write(state.get(slot, []))


def _set_precision(decimal: Any, saved: tuple[int, str]) -> None:
    decimal.getcontext().prec, decimal.getcontext().rounding = saved


def _loggers(logging: Any) -> list[Any]:
    known = list(logging.root.manager.loggerDict.values())
    return [logging.root, *(item for item in known if hasattr(item, "handlers"))]


def _logging(logging: Any) -> dict[Any, tuple[Any, ...]]:
    states = {each: (each.level, list(each.handlers), list(each.filters)) for each in _loggers(logging)}
    return {logger: state for logger, state in states.items() if any(state)}


def _set_logging(logging: Any, saved: dict[Any, tuple[Any, ...]]) -> None:
    for logger in _loggers(logging):
        level, logger.handlers[:], logger.filters[:] = saved.get(logger, (0, (), ()))
        if logger.level != level:
            logger.setLevel(level)


# module, how to read a setting, how to put it back
_SETTINGS: tuple[tuple[str, Callable[[Any], Any], Callable[[Any, Any], object]], ...] = (
    ("decimal", lambda decimal: (decimal.getcontext().prec, decimal.getcontext().rounding), _set_precision),
    ("gc", lambda gc: gc.isenabled(), lambda gc, enabled: gc.enable() if enabled else gc.disable()),
    ("logging", _logging, _set_logging),
)
