"""The cap on the memory that copies of the user's data may take."""

from perfnb.collect.memory import available_bytes
from perfnb.model.units import format_bytes

_MAX_BYTES = 4 * 2**30
_TRIFLE_BYTES = 2**24  # not worth asking the system about


class CopyBudget:
    def __init__(self, limit_bytes: float | None) -> None:
        """The default is a quarter of the free memory, up to 4 GiB."""
        self._limit = limit_bytes
        self.spent = 0

    def excess(self, nbytes: int) -> str | None:
        """If so many more would not fit, a clause: "would take 8 GB, over the limit of 4 GB"."""
        needed = self.spent + nbytes
        if self._limit is None and needed > _TRIFLE_BYTES:
            self._limit = min(_MAX_BYTES, available_bytes() / 4)
        if self._limit is not None and needed > self._limit:
            return f"would take {format_bytes(needed)}, over the limit of {format_bytes(self._limit)}"
        return None
