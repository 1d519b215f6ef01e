"""Named cases whose results differ by design, and sweeps over input size."""

from perfnb.model.record import Record


class CaseTable(Record, frozen=True):
    columns: dict[str, dict[str, float | str]]
    """By case: the user's own columns."""


class Sweep(Record, frozen=True):
    sizes: tuple[float, ...]
