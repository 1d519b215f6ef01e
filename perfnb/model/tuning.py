"""What a search over configurations tried, and what it chose."""

from typing import Any

from perfnb.model.record import Record


class Tuning(Record, frozen=True):
    best: dict[str, Any] | None
