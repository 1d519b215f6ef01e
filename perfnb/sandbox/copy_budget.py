"""The cap on the memory that copies of the user's data may take."""

from perfnb.collect.headroom import available_bytes
from perfnb.model.reasons import Kind, Reason

LOW_MEMORY = Reason(Kind.LOW_MEMORY)
NEGLIGIBLE_BYTES = 2**20
"""An allocation this small needs no check of the free memory."""

_MAX_BYTES = 4 * 2**30
_ALWAYS_ALLOWED_BYTES = 2**24


def has_room(nbytes: float) -> bool:
    """Whether there is enough free memory for this allocation, twice over."""
    return nbytes < NEGLIGIBLE_BYTES or 2 * nbytes <= available_bytes()


def require_room(nbytes: float) -> None:
    """Raise ahead of an allocation that does not fit.

    In a control group it would kill the process instead.
    """
    if not has_room(nbytes):
        raise MemoryError


class CopyBudget:
    def __init__(self, limit_bytes: float | None) -> None:
        """The default limit is a quarter of the free memory, up to 4 GiB."""
        self._limit = limit_bytes
        self.spent = 0

    def excess(self, nbytes: int, kind: Kind) -> Reason | None:
        """Why ``nbytes`` more cannot be copied: a reason of that kind, or ``LOW_MEMORY``."""
        if not has_room(nbytes):
            return LOW_MEMORY
        needed = self.spent + nbytes
        if self._limit is None and needed > _ALWAYS_ALLOWED_BYTES:
            self._limit = min(_MAX_BYTES, available_bytes() / 4)
        if self._limit is not None and needed > self._limit:
            return Reason(kind, amount=needed, limit=self._limit)
        return None
