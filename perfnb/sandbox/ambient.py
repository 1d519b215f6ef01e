"""Process-wide state that any code can change without naming it, and that can be put back."""

import os
import sys
import warnings
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from perfnb.sandbox import matplotlib_rules
from perfnb.sandbox.walk import SETTINGS, Walk
from perfnb.state.slots import Items, Value

_RANDOM = "the global random state"


def add_random_state(walk: Walk) -> None:
    if "numpy" in sys.modules and "random" in walk.attributes:
        import numpy.random  # noqa: F401 (NumPy would import it mid-run, with a state that we never saw)
    for module, name in (
        ("random", "_inst"),
        ("numpy.random.mtrand", "_rand"),
        ("torch", "default_generator"),
    ):
        walk.add_object(getattr(sys.modules.get(module), name, None), _RANDOM)


def add_settings(walk: Walk) -> None:
    walk.add_object(os.environ, SETTINGS)
    walk.add_object(getattr(sys.modules.get("pandas._config.config"), "_global_config", None), SETTINGS)
    walk.add_slot(matplotlib_rules.OpenFigures(), "pyplot's figures")
    if isinstance(plotting := getattr(sys.modules.get("matplotlib"), "rcParams", None), dict):
        walk.add_slot(matplotlib_rules.Settings(plotting), SETTINGS)
    for settings in (sys.path, warnings.filters):
        walk.add_slot(Items(settings, list), SETTINGS)
    for name, get, put in _SETTINGS:
        if module := sys.modules.get(name):
            slot = Value(module, get, put, is_data=False)
            with suppress(AttributeError):  # half imported, or a version without it
                slot.read()
                walk.add_slot(slot, SETTINGS)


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


def _numba_random(helpers: Any) -> list[Any]:
    return [
        helpers.rnd_get_state(p) for p in (helpers.rnd_get_np_state_ptr(), helpers.rnd_get_py_state_ptr())
    ]


def _set_numba_random(helpers: Any, saved: list[Any]) -> None:
    helpers.rnd_set_state(helpers.rnd_get_np_state_ptr(), saved[0])
    helpers.rnd_set_state(helpers.rnd_get_py_state_ptr(), saved[1])


# module, how to read a setting, how to put it back
_SETTINGS: tuple[tuple[str, Callable[[Any], Any], Callable[[Any, Any], object]], ...] = (
    ("decimal", lambda decimal: (decimal.getcontext().prec, decimal.getcontext().rounding), _set_precision),
    ("gc", lambda gc: gc.isenabled(), lambda gc, enabled: gc.enable() if enabled else gc.disable()),
    ("logging", _logging, _set_logging),
    ("numba._helperlib", _numba_random, _set_numba_random),
    ("numpy", lambda np: np.geterr(), lambda np, old: np.seterr(**old)),
    ("numpy", lambda np: np.get_printoptions(), lambda np, old: np.set_printoptions(**old)),
    ("sklearn", lambda sklearn: sklearn.get_config(), lambda sklearn, old: sklearn.set_config(**old)),
    ("torch", lambda torch: torch.is_grad_enabled(), lambda torch, old: torch.set_grad_enabled(old)),
    ("torch", lambda torch: torch.get_default_dtype(), lambda torch, old: torch.set_default_dtype(old)),
    ("torch", lambda torch: torch.get_num_threads(), lambda torch, old: torch.set_num_threads(old)),
)
