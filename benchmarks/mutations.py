"""Turning a right result into a wrong one of the same type, for `equality.py`. It runs in the kernel."""

import random
from collections.abc import Callable
from typing import Any

import numpy as np

Change = Callable[[Any], Any]


class DoesNotApply(Exception):
    """The result has no numbers, or the mutation would leave them as they are."""


def off_by_one(values: Any, chance: random.Random) -> Any:
    """One float is its neighbour's. An integer, or a float too like its neighbour, is one too large."""
    changed, at = values.copy(), chance.randrange(values.size)
    own, neighbour = values.flat[at], values.flat[at - 1]
    is_counted = values.dtype.kind in "iu" or np.isclose(own, neighbour, rtol=1e-3, atol=1e-4)
    changed.flat[at] = own + 1 if is_counted else neighbour
    return changed


def lossy_cast(values: Any, chance: random.Random) -> Any:
    """Floats lose their fractions. Integers go through float32 if they are large, and int8 if not."""
    if values.dtype.kind == "f":
        return values.astype("i8")
    return values.astype("f4" if np.abs(values).max() > 2**24 else "i1")


def stale_column(values: Any, chance: random.Random) -> Any:
    """The last rows of one column were never updated, and hold what the first rows do."""
    if values.size < 4:
        raise DoesNotApply
    changed = values.copy()
    table = changed.reshape(len(values), -1)
    count, column = max(1, len(table) // 10), chance.randrange(table.shape[1])
    table[-count:, column] = table[:count, column]
    return changed


def dropped_rows(result: Any, chance: random.Random) -> Any:
    if not hasattr(result, "__len__") or getattr(result, "ndim", 1) == 0 or len(result) < 2:
        raise DoesNotApply
    kept = len(result) - chance.randint(1, max(1, len(result) // 100))
    if isinstance(result, dict | set):
        return type(result)(list(result.items() if isinstance(result, dict) else result)[:kept])
    return getattr(result, "iloc", result)[:kept]


OF_NUMBERS = {"off by one": off_by_one, "a lossy cast": lossy_cast, "a stale column": stale_column}
NAMES = (*OF_NUMBERS, "dropped rows")


def mutated(result: Any, name: str, seed: int) -> Any:
    chance = random.Random(seed)
    if name not in OF_NUMBERS:
        return dropped_rows(result, chance)

    def change(column: Any) -> Any:
        values = numbers_in(column)
        changed = OF_NUMBERS[name](values, chance)
        pairs = zip(values.reshape(-1).tolist(), changed.reshape(-1).tolist(), strict=True)
        if not any(old != new and old == old for old, new in pairs):  # in Python, where == is exact
            raise DoesNotApply
        return changed

    is_table = hasattr(result, "columns")
    return with_one_column(result, change, chance) if is_table else with_values(result, change)


def numbers_in(column: Any) -> Any:
    try:
        values = np.array(column)
    except ValueError:  # rows of several lengths
        raise DoesNotApply from None
    if values.dtype.kind not in "iuf" or not values.size:
        raise DoesNotApply
    return values


def with_one_column(table: Any, change: Change, chance: random.Random) -> Any:
    names = list(getattr(table, "column_names", None) or table.columns)
    for name in chance.sample(names, len(names)):
        try:
            column = with_values(table[name], change)
        except DoesNotApply:
            continue
        if hasattr(table, "set_column"):
            return table.set_column(names.index(name), name, column)
        return (
            table.with_columns(column) if hasattr(table, "with_columns") else table.assign(**{name: column})
        )
    raise DoesNotApply


def with_values(result: Any, change: Change) -> Any:
    if isinstance(result, dict):
        return dict(zip(result, change(list(result.values())).tolist(), strict=True))
    if not isinstance(result, list | int | float) and not hasattr(result, "__array__"):
        raise DoesNotApply
    values = change(result)
    match type(result).__module__.partition(".")[0]:
        case "pandas":
            return type(result)(values, result.index)
        case "polars":
            return type(result)(result.name, values)
        case "pyarrow":
            return __import__("pyarrow").array(values)
        case "torch":
            return __import__("torch").from_numpy(values)
        case "jax" | "jaxlib":
            return __import__("jax").numpy.asarray(values)
        case "xarray":
            return result.copy(data=values)
    return values if isinstance(result, np.ndarray | np.generic) else values.tolist()
