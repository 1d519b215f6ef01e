"""Telling a Python caller which keywords stand for the flags that a report recommends."""

import re
from collections.abc import Sequence

from msgspec.structs import replace

from perfnb.api.report import Report
from perfnb.config.table import Option
from perfnb.model.check import Check

_FLAG = re.compile(r"(?<![\w-])--[a-z][a-z0-9-]*")


def _as_keyword(option: Option) -> str:
    """A flag as Python spells it, such as ``repeat=True``, ``cache=False`` or ``max_time=...``."""
    return f"{option.keywords[0]}={'...' if option.placeholder else not option.default}"


def with_keywords(report: Report, options: Sequence[Option]) -> Report:
    """Add a note that translates the flags in a report's messages, if they name any."""
    checks = tuple(_noted(check, options) for check in report._evidence.checks)
    return Report(replace(report._evidence, checks=checks), report._chosen)


def _noted(check: Check, options: Sequence[Option]) -> Check:
    measurement = check.measurement
    texts = (*measurement.ran_once, *measurement.notes, *(each.message for each in check.findings))
    named = set(_FLAG.findall(" ".join(texts)))
    pairs = [f"{option.name} is `{_as_keyword(option)}`" for option in options if option.name in named]
    if not pairs:
        return check
    note = f"In Python, {' and '.join(pairs)}."
    return replace(check, measurement=replace(measurement, notes=(*measurement.notes, note)))
