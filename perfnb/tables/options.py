"""Validating what only a table of cases or a sweep takes: warm-up, work by variant, columns and sizes."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from numbers import Integral, Real
from typing import Any, NamedTuple

from msgspec.structs import replace

from perfnb.config.options import check_name, make_options, make_work
from perfnb.model.cases import CASE_COLUMNS, Size
from perfnb.model.errors import UsageError, choose
from perfnb.model.options import Options, Pairing, Work
from perfnb.model.units import parse_quantity

Amount = float | str | Callable[[Any], float] | None
Columns = Mapping[str, Callable[[Any], Any]] | Callable[[Any], Mapping[str, Any]]


class StatedWork(NamedTuple):
    """Each amount is a number, or a function of a case's result or of a sweep's size."""

    flops: Amount
    bytes_moved: Amount

    def given(self, subject: Any) -> Work:
        return make_work(*(amount(subject) if callable(amount) else amount for amount in self))


def table_options(
    keywords: Mapping[str, object], names: Sequence[str], pairing: Pairing, warmup: object
) -> tuple[Options, list[StatedWork]]:
    """The options without their work, which may not be known yet, and the work of each variant."""
    rest = dict(keywords)
    flops, short, long = (rest.pop(key, None) for key in ("flops", "bytes", "bytes_moved"))
    if short is not None and long is not None:
        make_options({"bytes": short, "bytes_moved": long})  # which refuses them
    amounts = _by_name("flops", flops, names), _by_name("bytes", long if short is None else short, names)
    work = [StatedWork(*pair) for pair in zip(*amounts, strict=True)]
    for stated in work:
        make_work(*(None if callable(amount) else amount for amount in stated))
    options = replace(make_options(rest), pairing=pairing)
    if isinstance(warmup, str) and not warmup.strip().isdecimal():
        try:
            return replace(options, warmup_seconds=parse_quantity(warmup, "seconds")), work
        except UsageError as error:
            raise UsageError(f"warmup: {error}") from None
    runs = int(warmup) if isinstance(warmup, str) else warmup
    return replace(options, warmup_runs=whole("warmup", runs, 0, 'calls, or a time such as "50ms"')), work


def whole(keyword: str, value: object, least: int, of: str) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
        raise UsageError(f"{keyword} takes a whole number ({least} or more) of {of}, not {value!r}")
    return int(value)


def check_columns(columns: object) -> None:
    if columns is None or callable(columns):
        return
    if not isinstance(columns, Mapping) or not all(map(callable, columns.values())):
        raise UsageError(
            'columns takes functions of a result, as in {"bytes": len}, or one function that returns a dict'
        )
    for heading in columns:
        check_heading(heading)


def check_heading(heading: object) -> str:
    name = check_name("column", heading)
    if name in ("check", "case", *CASE_COLUMNS):
        raise UsageError(f"the table has a column {name!r} of its own; choose another name")
    return name


def check_sizes(sizes: object) -> tuple[Size, ...]:
    """Validate a sweep's sizes, and return them sorted and without repeats."""
    if isinstance(sizes, str | bytes | Mapping) or not isinstance(sizes, Iterable):
        raise UsageError(f"sizes takes a list of numbers, as in [100, 1_000, 10_000], not {sizes!r}")
    found: set[Size] = set()
    for size in sizes:
        if isinstance(size, bool) or not isinstance(size, Real) or not 0 < float(size) < 2**63:
            raise UsageError(f"a size must be a number above zero and below 2**63, not {size!r}")
        found.add(int(size) if isinstance(size, Integral) else float(size))
    if len(found) < 2:
        raise UsageError("a sweep needs two or more different sizes; for one, use perfnb.compare")
    return tuple(sorted(found))


def check_step(step: object, sizes: Sequence[Size]) -> Size | None:
    """Validate ``multiple_of``. The default is 1 if all sizes are whole numbers."""
    if step is None:
        if any(size != int(size) for size in sizes):
            return None
        return 1 if all(isinstance(size, int) for size in sizes) else 1.0
    if isinstance(step, bool) or not isinstance(step, Real) or not 0 < float(step) < math.inf:
        raise UsageError(f"multiple_of takes a number above zero, not {step!r}")
    return int(step) if isinstance(step, Integral) else float(step)


def _by_name(keyword: str, value: Any, names: Sequence[str]) -> list[Amount]:
    if not isinstance(value, Mapping):
        return [value] * len(names)
    for name in value:
        choose(f"name in {keyword}:", name, names)
    return [value.get(name) for name in names]
