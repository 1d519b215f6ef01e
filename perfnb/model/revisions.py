"""A check run at two revisions, or on two interpreters."""

from typing import Any

from perfnb.model.record import Record


class Revisions(Record, frozen=True):
    manifest: dict[str, Any]
