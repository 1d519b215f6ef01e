"""The cap on the memory that copies of the user's data may take."""

from perfnb.collect.memory import available_bytes
from perfnb.model.reasons import Kind, Reason

_MAX_BYTES = 4 * 2**30
_TRIFLE_BYTES = 2**24  # not worth asking the system about


class CopyBudget:
    def __init__(self, limit_bytes: float | None) -> None:
        """The default is a quarter of the free memory, up to 4 GiB."""
        self._limit = limit_bytes
        self.spent = 0

    def excess(self, nbytes: int, kind: Kind) -> Reason | None:
        """A reason of that kind, if so many more bytes would not fit."""
        needed = self.spent + nbytes
        if self._limit is None and needed > _TRIFLE_BYTES:
            self._limit = min(_MAX_BYTES, available_bytes() / 4)
        if self._limit is not None and needed > self._limit:
            return Reason(kind, amount=needed, limit=self._limit)
        return None
