"""Comparing numbers and arrays, within a tolerance that lets only rounding through."""

import cmath
import math
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any, NamedTuple, Self

from perfnb.model.options import Options
from perfnb.state.array_copies import pieces
from perfnb.state.narrow_floats import NARROW_FLOATS

_SAMPLE = 1000
_MANY = 16
_PIECE = 2**18  # elements, so that the temporaries of a large array stay small
_SHARE_OF_FEW = 0.1  # a few numbers may lie close together by chance
_WHOLE_LIMIT = 2.0**47  # above it, a double is too often whole by chance


class Tolerance(NamedTuple):
    """What may differ between two results that count as equal. ``None`` asks for the default."""

    rtol: float | None = None
    atol: float | None = None
    ignore: tuple[str, ...] = ()

    @classmethod
    def of(cls, options: Options) -> Self:
        return cls(options.rtol, options.atol, options.ignore)

    def ignoring(self, *aspects: str) -> Self:
        return self._replace(ignore=(*self.ignore, *aspects))


class Rounding(NamedTuple):
    """The size of rounding errors in one floating-point type."""

    rtol: float
    noise: float
    """The default ``atol``, as a share of the data's size. A fixed one would call 1e-12 and 2e-12 equal."""
    share: float
    """The largest share of the data's spread that an error may be."""
    floor: float
    """The relative error that always counts as rounding, however small the spread."""
    last_whole: float
    """Up to here, the type holds every whole number."""


_EXACT = Rounding(0.0, 0.0, 0.0, 0.0, math.inf)
_DOUBLE = Rounding(1e-9, 1e-12, 1e-8, 1e-12, 2.0**53)
_SINGLE = Rounding(1e-5, 1e-5, 3e-4, 1e-6, 2.0**24)
_HALF = Rounding(2e-3, 2e-3, 2e-2, 2e-3, 2.0**11)
_ROUNDING = {
    # In eight bits, a neighbouring number is all that rounding can excuse.
    **{name: Rounding(step, 2e-2, 1.0, step, 2 / step) for name, (step, _) in NARROW_FLOATS.items()},
    "bfloat16": Rounding(2e-2, 2e-2, 0.2, 2e-2, 2.0**8),
    "float16": _HALF,
    "complex32": _HALF,
    "float32": _SINGLE,
    "complex64": _SINGLE,
}


class Context(NamedTuple):
    """The scale and spread of one column or list. For an array, each field has a value per element."""

    size: Any = 0.0
    centre: Any = 0.0
    spread: Any = 0.0
    is_few: Any = True
    is_whole: Any = False


def rounding_of(precision: str) -> Rounding:
    return _ROUNDING.get(precision, _DOUBLE)


def context_of(finer: Sequence[complex], other: Sequence[complex]) -> Context:
    """Estimate the context from samples of both sides. Only the ``finer`` type's side has kept the spread."""
    sample, rest = ([n for n in _sampled(side) if cmath.isfinite(n)] for side in (finer, other))
    size = max(_typical_size(sample), _typical_size(rest))
    if not sample or any(number.imag for number in sample):
        return Context(size)
    ranked = sorted(number.real for number in sample)
    tail = len(ranked) // 20  # leave out placeholders and outliers
    is_whole = all(number % 1 == 0 and abs(number) < _WHOLE_LIMIT for number in ranked)
    spread = ranked[-1 - tail] - ranked[tail]
    return Context(size, ranked[len(ranked) // 2], spread, len(ranked) < _MANY, is_whole)


def _sampled(numbers: Any) -> Any:
    return numbers[:: max(1, len(numbers) // _SAMPLE)]


def _typical_size(numbers: list[complex]) -> float:
    sizes = sorted(math.hypot(number.real, number.imag) for number in numbers if number)
    # A few numbers side by side are often unlike things, such as a revenue and a rate.
    return sizes[len(sizes) // 2 if len(numbers) >= _MANY else 0] if sizes else 0.0


def _allowed(
    old: Any,
    new: Any,
    types: tuple[Rounding, Rounding],
    context: Context,
    tolerance: Tolerance,
    where: Callable[[Any, Any, Any], Any],
) -> Any:
    """The largest error that passes, for numbers or for arrays of them. ``types`` has the finer first."""
    fine, coarse = types
    rtol = coarse.rtol if tolerance.rtol is None else tolerance.rtol
    noise = min(rtol, coarse.noise) * context.size if tolerance.atol is None else 0.0
    allowed = noise + rtol * abs(old)
    if tolerance.rtol is None and rtol:
        distance, floor = abs(old - context.centre), fine.floor * abs(old)
        share = where(context.is_few, max(coarse.share, _SHARE_OF_FEW), coarse.share)
        most = floor + share * where(distance > context.spread, distance, context.spread)
        varies = context.spread > fine.noise * abs(context.centre)  # or the spread is itself rounding
        allowed = where(varies & (most < allowed), most, allowed)
        if coarse is _DOUBLE:  # integers that are kept in floats
            are_whole = (old.real % 1 == 0) & (new.real % 1 == 0) & (old.imag == 0) & (old.real != new.real)
            allowed = where(
                are_whole & (abs(old) < _WHOLE_LIMIT) & (context.size < _WHOLE_LIMIT), 0.0, allowed
            )
        elif fine is _DOUBLE:  # ids or times, in a type that has lost their units
            counts_units = context.is_whole | (varies & (context.spread < abs(context.centre) / 4))
            allowed = where(counts_units & (abs(old) > coarse.last_whole), floor, allowed)
    return allowed + (tolerance.atol or 0.0)


def numbers_agree(old: complex, new: complex, tolerance: Tolerance, context: Context) -> bool:
    """Whether two Python numbers are equal within the tolerance."""
    if old == new or (old != old and new != new):
        return True
    rounding = _EXACT if isinstance(old, int) or isinstance(new, int) else _DOUBLE
    try:
        allowed = _allowed(old, new, (rounding, rounding), context, tolerance, lambda c, a, b: a if c else b)
        return bool(allowed and cmath.isfinite(old) and abs(new - old) <= allowed)
    except OverflowError:
        return False


def far_apart(
    old: list[Any], new: list[Any], unequal: Sequence[int], tolerance: Tolerance, context: Context
) -> list[int]:
    """The positions, among the unequal ones, whose strings, integers or floats are clearly different."""
    rtol, atol = max(tolerance.rtol or 0.0, _DOUBLE.rtol), tolerance.atol or 0.0
    exact = (str,) if tolerance.rtol or atol else (str, int)
    return [
        at
        for at in unequal
        if (kind := type(old[at])) is type(new[at])
        and (
            kind in exact
            or (kind is float and abs(new[at] - old[at]) > atol + rtol * (abs(old[at]) + context.size))
        )
    ]


def mismatches(old: Any, new: Any, precisions: tuple[str, str], tolerance: Tolerance) -> Any:
    """For two numeric arrays of one shape: a mask of the elements that differ, which may be read-only."""
    import numpy as np

    if old is new:
        return np.broadcast_to(False, old.shape)
    is_exact = old.dtype.kind in "iub" or new.dtype.kind in "iub"
    first, second = (_EXACT, _EXACT) if is_exact else map(rounding_of, precisions)
    sides = (old, new) if first.rtol <= second.rtol else (new, old)
    types, wide = (min(first, second), max(first, second)), np.result_type(old.dtype, new.dtype, np.float64)
    mask, done, contexts = np.empty(old.shape, bool), 0, dict[int, Context]()

    @cache
    def widest() -> Any:
        parts = (part for pair in pieces(*np.atleast_1d(*sides), items=_PIECE) for part in pair)
        largest = max(np.abs(part[np.isfinite(part)].astype(wide)).max(initial=0) for part in parts)
        return 2 * max(types[1].rtol, tolerance.rtol or 0.0) * largest + (tolerance.atol or 0.0)

    with np.errstate(all="ignore"):
        for olds, news, wrong in pieces(*np.atleast_1d(old, new, mask), items=_PIECE):
            wrong[...], offset, done = _unequal(olds, news), done, done + wrong.size
            if not wrong.any() or (is_exact and not (tolerance.rtol or tolerance.atol)):
                continue
            before, after = olds[wrong].astype(wide), news[wrong].astype(wide)
            error = np.abs(after - before)
            floor = types[0].floor * np.abs(before) if tolerance.rtol is None else 0.0
            close = (error < 1) & (error <= floor)
            if not close.all():
                unsure = ~close & (error <= widest())  # only these are worth a look at their columns
                context = _contexts(sides, offset + np.flatnonzero(wrong)[unsure], contexts)
                allowed = _allowed(before[unsure], after[unsure], types, context, tolerance, np.where)
                close[unsure] = error[unsure] <= allowed
            wrong[wrong.copy()] = ~(close & np.isfinite(before))
    return mask


def _unequal(old: Any, new: Any) -> Any:
    import numpy as np

    wrong = np.asarray((old != new) & ~((old != old) & (new != new)))
    for whole, other in ((old, new), (new, old)):
        if whole.dtype.kind in "iu" and other.dtype.kind in "fc":  # NumPy has rounded the integers to compare
            wrong |= other.real.astype(whole.dtype) != whole
    return wrong


def _contexts(sides: tuple[Any, Any], places: Any, known: dict[int, Context]) -> Context:
    """The contexts of the elements at these flat places. Each column has its own, cached in ``known``."""
    import numpy as np

    width = sides[0].shape[-1] if sides[0].ndim > 1 else 1
    columns, which = np.unique(places % width, return_inverse=True)
    if fresh := set(columns.tolist()) - known.keys():
        samples = [_sampled(side.reshape(-1, width)) for side in sides]
        known |= {at: context_of(*(side[:, at].astype(complex).tolist() for side in samples)) for at in fresh}
    found = [known[at] for at in columns.tolist()]
    size, centre, spread, is_few, is_whole = np.array(found, float).reshape(-1, len(Context._fields)).T
    return Context(size[which], centre[which], spread[which], is_few[which] > 0, is_whole[which] > 0)
