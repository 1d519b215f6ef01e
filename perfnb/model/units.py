"""Reading and writing quantities: seconds, bytes and counts."""

import math
import re
from decimal import Decimal
from typing import Literal

from perfnb.model.errors import UsageError

Dimension = Literal["seconds", "bytes", "count"]

_SECONDS = {"ns": "1e-9", "us": "1e-6", "µs": "1e-6", "μs": "1e-6", "ms": "1e-3", "s": "1", "min": "60"}
_BYTES = {"b": 1} | {
    prefix + suffix: base**power
    for power, prefix in enumerate("kmgt", start=1)
    for suffix, base in (("b", 1000), ("ib", 1024))
}
_UNIT_HELP = {
    "seconds": "a time needs ns, us, ms, s or min",
    "bytes": "a size needs B, kB, MB, GB, KiB, MiB or GiB",
    "count": "a count has no unit",
}
_QUANTITY = re.compile(
    r"\s*((?:\d+(?:_\d+)*\.?\d*|\.\d+)(?:[eE][-+]?\d{1,3})?)\s*([A-Za-zµμ%]*)\s*", re.ASCII
)


def parse_quantity(text: str, dimension: Dimension) -> float:
    """Read "2ms", "50 MB" or "200" as seconds, bytes or a count. Only zero may omit its unit."""
    number, unit = _split(text)
    if not unit and (dimension == "count" or number == 0):
        value = float(number)
    elif dimension == "seconds" and unit in _SECONDS:
        value = float(number * Decimal(_SECONDS[unit]))
    elif dimension == "bytes" and unit.lower() in _BYTES:
        value = float(number * _BYTES[unit.lower()])
    else:
        problem = f"has the wrong unit {unit!r}" if unit else "has no unit"
        raise UsageError(f"{text.strip()!r} {problem}: {_UNIT_HELP[dimension]}")
    if not math.isfinite(value):
        raise UsageError(f"{text.strip()!r} is too large")
    return value


def parse_fraction(text: str) -> float:
    """Read "2%" or "0.02"."""
    number, unit = _split(text)
    if unit not in ("", "%"):
        raise UsageError(f"{text.strip()!r} has the wrong unit {unit!r}: write a percentage such as 2%")
    return float(number / 100 if unit else number)


def _split(text: str) -> tuple[Decimal, str]:
    match = _QUANTITY.fullmatch(text)
    if not match:
        hint = " (write 1.5 or 1000, with no comma)" if "," in text else ""
        raise UsageError(f"{text.strip()!r} is not a number of zero or more{hint}")
    return Decimal(match[1]), match[2]


def format_quantity(value: float, dimension: Dimension) -> str:
    """Write three significant digits in a fitting unit; counts are exact."""
    if dimension == "count":
        if value == int(value):
            return f"{value:,.0f}"
        return f"{value:,}" if value == round(value, 3) else format_number(value)  # a typed limit, or a rate
    if dimension == "seconds":
        return _scaled(value, ((1.0, "s"), (1e-3, "ms"), (1e-6, "µs"), (1e-9, "ns"))) if value else "0 s"
    if value < 1000:
        return f"{value:.0f} B"
    return _scaled(value, ((1e12, "TB"), (1e9, "GB"), (1e6, "MB"), (1e3, "kB")))


def format_seconds(value: float) -> str:
    return format_quantity(value, "seconds")


def format_wait(seconds: float) -> str:
    """Format an expected wait, rounded to match how roughly it is known."""
    if seconds < 100:
        return f"{math.ceil(seconds)} s"
    return f"{round(seconds / 60)} min" if seconds < 6000 else f"{round(seconds / 3600):,} h"


def flag_seconds(value: float) -> str:
    """Whole seconds as a flag takes them, rounded up to two significant digits."""
    step = 10 ** max(0, math.floor(math.log10(max(value, 1))) - 1)
    return f"{step * math.ceil(max(value, 1) / step)}s"


def format_bytes(value: float) -> str:
    return format_quantity(value, "bytes")


def format_number(value: float) -> str:
    """Write three significant digits, never with an exponent."""
    rounded = float(f"{value:.3g}")
    decimals = max(0, 2 - math.floor(math.log10(abs(rounded)))) if rounded else 0
    return f"{rounded:,.{decimals}f}"


def format_percent(fraction: float) -> str:
    return f"{float(f'{fraction * 100:.2g}'):g}%"


def counted(number: int, noun: str) -> str:
    """Write "1 pair" or "2,000 pairs"."""
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def _scaled(value: float, units: tuple[tuple[float, str], ...]) -> str:
    rounded = float(f"{value:.3g}")  # first, so that 999.7 µs becomes 1.00 ms
    size, name = next((unit for unit in units if abs(rounded) >= unit[0]), units[-1])
    return f"{format_number(rounded / size)} {name}"
