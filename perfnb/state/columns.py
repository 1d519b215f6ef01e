"""What the adapters of table libraries share, so that their columns freeze alike."""

import datetime
import re
import zoneinfo
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from perfnb.state.freezer import Freezer, plain_grid
from perfnb.state.nodes import Grid

_UTC = frozenset({"UTC", "ETC/UTC", "GMT", "ETC/GMT", "Z", "+00:00"})
_OFFSET = re.compile(r"[+-]\d\d:\d\d")


def column(present: Any, missing: Any, freezer: Freezer) -> Grid:
    """The node for a column. ``present`` is an array or a list of its values, less the ``missing`` rows."""
    import numpy

    if isinstance(present, list):
        present = numpy.fromiter(present, object, len(present))
    return gapped(plain_grid(present.copy(), freezer), slice(None), numpy.array(missing, bool))


def gapped(categories: Grid, codes: Any, missing: Any) -> Grid:
    """The node for a categorical column.

    ``codes`` index its ``categories``, and skip the ``missing`` rows.
    """
    import numpy

    values = numpy.zeros(len(missing), categories.values.dtype)
    values[~missing] = categories.values[codes]
    return replace(categories, values=values, missing=missing)


def categorical(node: Grid, order: Sequence[Any] | None, freezer: Freezer) -> Grid:
    """Mark a column as one of categories. ``order`` lists them, if they are ordered."""
    node.is_categorical, node.order = True, None if order is None else freezer.all(order)
    return node


def zone_name(zone: Any) -> str | None:
    """One spelling of a time zone, from its name or any library's ``tzinfo``."""
    if zone is None:
        return None
    name = zone if isinstance(zone, str) else getattr(zone, "key", None) or getattr(zone, "zone", None)
    if not name and (offset := zone.utcoffset(None)) is not None:
        name = datetime.time(tzinfo=datetime.timezone(offset)).isoformat().removeprefix("00:00:00")
    name = name or str(zone).rpartition("zoneinfo/")[2].removesuffix("')")  # dateutil shows only a file
    return "UTC" if name.upper() in _UTC else name


def zone_called(name: str) -> datetime.tzinfo | None:
    """The reverse of ``zone_name``."""
    if name == "UTC":
        return datetime.UTC
    if _OFFSET.fullmatch(name):
        return datetime.time.fromisoformat(f"00:00{name}").tzinfo
    return zoneinfo.ZoneInfo(name)
