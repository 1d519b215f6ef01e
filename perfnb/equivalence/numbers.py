"""Comparing numbers and arrays, within a tolerance that fits their type."""

import cmath
from typing import Any, NamedTuple

_RTOL = {"bfloat16": 2e-2, "float16": 2e-3, "float32": 1e-5, "complex64": 1e-5}
_DOUBLE_RTOL = 1e-9
_NOISE = {_DOUBLE_RTOL: 1e-12}  # doubles have digits to spare
_SCALE_SAMPLE = 1000
_MANY = 16


class Tolerance(NamedTuple):
    """``None`` asks for the default."""

    rtol: float | None = None
    atol: float | None = None

    @property
    def is_default(self) -> bool:
        return self == (None, None)


def numbers_agree(old: complex, new: complex, tolerance: Tolerance, scale: float = 0.0) -> bool:
    """For Python's own numbers. ``scale`` is the typical size of the numbers around them."""
    if old == new or (old != old and new != new):
        return True
    exact = isinstance(old, int) and isinstance(new, int)
    if exact and tolerance.is_default:
        return False
    rtol, atol = _limits(0.0 if exact else _DOUBLE_RTOL, scale, tolerance)
    try:
        return cmath.isfinite(old) and abs(new - old) <= atol + rtol * abs(old)
    except OverflowError:
        return False


def typical_size(numbers: list[float]) -> float:
    """The median magnitude of the finite, non-zero numbers, or of only a few, the least."""
    sample = numbers[:: max(1, len(numbers) // _SCALE_SAMPLE)]
    sizes = sorted(abs(number) for number in sample if number and cmath.isfinite(number))
    # A few numbers side by side are often unlike things, such as a revenue and a rate.
    return sizes[len(sizes) // 2 if len(sample) >= _MANY else 0] if sizes else 0.0


def mismatches(old: Any, new: Any, precisions: tuple[str, str], tolerance: Tolerance) -> Any:
    """For two numeric arrays of one shape: a mask of the elements that differ."""
    import numpy as np

    with np.errstate(all="ignore"):
        wrong = np.asarray((old != new) & ~((old != old) & (new != new)))
        exact = old.dtype.kind in "iub" and new.dtype.kind in "iub"
        if not wrong.any() or (exact and tolerance.is_default):
            return wrong
        default = 0.0 if exact else max(_RTOL.get(name, _DOUBLE_RTOL) for name in precisions)
        # Each column of a table has a scale of its own.
        width = old.shape[-1] if old.ndim > 1 else 1
        tables = [
            side.reshape(-1, width)[:: max(1, old.size // width // _SCALE_SAMPLE)] for side in (old, new)
        ]
        columns, scales = np.flatnonzero(wrong) % width, np.zeros(width)
        for column in np.unique(columns):
            scales[column] = max(
                typical_size(table[:, column].astype(np.complex128).tolist()) for table in tables
            )
        rtol, atol = _limits(default, scales[columns], tolerance)
        wide = np.result_type(old.dtype, new.dtype, np.float64)
        before, after = old[wrong].astype(wide), new[wrong].astype(wide)
        close = np.isfinite(before) & (np.abs(after - before) <= atol + rtol * np.abs(before))
        wrong[wrong.copy()] = ~close
        return wrong


def _limits(default_rtol: float, scale: Any, tolerance: Tolerance) -> tuple[float, Any]:
    # A sum that cancels leaves rounding noise the size of its terms, so the default absolute
    # tolerance follows the data. A fixed one would call 1e-12 and 2e-12 equal.
    rtol = default_rtol if tolerance.rtol is None else tolerance.rtol
    return rtol, min(
        rtol, _NOISE.get(default_rtol, default_rtol)
    ) * scale if tolerance.atol is None else tolerance.atol
