"""Validating a check's options. The magic's flags and the functions' keywords both pass through here."""

import math
from collections.abc import Iterable, Mapping
from numbers import Real
from typing import TypedDict, cast

from perfnb.config.budgets import parse_budget
from perfnb.model.errors import UsageError, choose
from perfnb.model.options import CLAIMS, TRACERS, Claim, Options, Work
from perfnb.model.units import Dimension, parse_fraction, parse_quantity


class Keywords(TypedDict, total=False):
    """The flags of ``%%perfcheck``, as keywords. Bare numbers are seconds, bytes or fractions."""

    budgets: str | Iterable[str] | None
    expect: str | Iterable[str] | None
    once: bool
    repeat: bool
    max_time: float | str | None
    margin: float | str | None
    trace: str | Iterable[str] | None
    trace_limit: int | str | None
    copy_limit: float | str | None
    rtol: float | str | None
    atol: float | str | None
    compare: str | Iterable[str] | None
    no_compare: bool
    flush_l2: bool
    update_golden: bool
    flamegraph: bool
    native: bool
    flops: float | str | None
    bytes: float | str | None
    bytes_moved: float | str | None


def make_options(keywords: Mapping[str, object]) -> Options:
    for key in keywords:
        choose("option", key, Keywords.__annotations__)
    given = {key: value for key, value in keywords.items() if value is not None}
    default = Options()
    if "bytes" in given and "bytes_moved" in given:
        raise UsageError("bytes and bytes_moved are two names for one thing; give one")
    claims = (choose("claim", word, CLAIMS) for word in _words("expect", given.get("expect", ())))
    options = Options(
        budgets=tuple(map(parse_budget, _strings("budgets", given.get("budgets", ())))),
        expect=cast(tuple[Claim, ...], tuple(claims)),
        once=bool(given.get("once")),
        repeat=bool(given.get("repeat")),
        max_seconds=_amount("max-time", given.get("max_time"), "seconds"),
        margin=_margin(given.get("margin", default.margin)),
        trace=_tracers(given.get("trace", default.trace)),
        trace_limit=_trace_limit(given.get("trace_limit", default.trace_limit)),
        copy_limit_bytes=_amount("copy-limit", given.get("copy_limit"), "bytes"),
        rtol=_amount("rtol", given.get("rtol"), "count"),
        atol=_amount("atol", given.get("atol"), "count"),
        compare=_words("compare", given.get("compare", ())),
        no_compare=bool(given.get("no_compare")),
        flush_l2=bool(given.get("flush_l2")),
        update_golden=bool(given.get("update_golden")),
        flamegraph=bool(given.get("flamegraph") or given.get("native")),
        native=bool(given.get("native")),
        flops=_amount("flops", given.get("flops"), "count"),
        bytes_moved=_amount("bytes", given.get("bytes", given.get("bytes_moved")), "bytes"),
    )
    if options.once and options.repeat:
        raise UsageError("--once and --repeat contradict each other; give one")
    if options.compare and options.no_compare:
        raise UsageError("--compare and --no-compare contradict each other; give one")
    for name in options.compare:
        if not name.isidentifier():
            raise UsageError(f"--compare takes a variable's name, not {name!r}")
    return options


def check_name(what: str, name: object) -> str:
    """Accept any one-line text as the name of a check or a variant."""
    if not isinstance(name, str) or not name.strip() or not name.isprintable():
        raise UsageError(f"the name of a {what} must be one line of text, not {name!r}")
    return name


def make_work(flops: object, bytes_moved: object) -> Work:
    return Work(_amount("flops", flops, "count"), _amount("bytes", bytes_moved, "bytes"))


def _strings(key: str, value: object) -> tuple[str, ...]:
    items = list(value) if isinstance(value, Iterable) and not isinstance(value, str) else [value]
    if not all(isinstance(item, str) for item in items):
        raise UsageError(f"{key} takes a string or a list of strings, not {value!r}")
    return tuple(dict.fromkeys(map(str, items)))


def _words(key: str, value: object) -> tuple[str, ...]:
    return tuple(dict.fromkeys(word.strip() for text in _strings(key, value) for word in text.split(",")))


def _amount(flag: str, value: object, dimension: Dimension) -> float | None:
    if value is None:
        return None
    if isinstance(value, str):
        try:
            return parse_quantity(value, dimension)
        except UsageError as error:
            raise UsageError(f"--{flag}: {error}") from None
    if isinstance(value, bool) or not isinstance(value, Real) or not 0 <= float(value) < math.inf:
        raise UsageError(f"--{flag} takes a finite number of zero or more, not {value!r}")
    return float(value)


def _margin(value: object) -> float:
    try:
        margin = parse_fraction(value) if isinstance(value, str) else _amount("margin", value, "count")
    except UsageError:
        margin = None
    if margin is None or not 0 < margin < 1:
        raise UsageError(f"--margin takes a percentage between 0% and 100%, such as 2%, not {value!r}")
    return margin


def _trace_limit(value: object) -> int:
    limit = _amount("trace-limit", value, "count") or 0
    if limit < 1:
        raise UsageError(f"--trace-limit takes a count of 1 or more, not {value!r}")
    return int(limit)


def _tracers(value: object) -> tuple[str, ...]:
    words = [choose("tracer", word, (*TRACERS, "none")) for word in _words("trace", value)]
    if "none" in words and len(words) > 1:
        raise UsageError("--trace none cannot be combined with a tracer")
    return tuple(tracer for tracer in TRACERS if tracer in words)
