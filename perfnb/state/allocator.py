"""What an adapter tells of an allocator that its library has in place of malloc."""

from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass


@dataclass(frozen=True)
class Allocator:
    """It keeps freed pages for reuse, so a run can take much from it while the process does not grow."""

    release: Callable[[], bool]
    """Returns its unused pages to the system, and tells whether it could."""
    watch: Callable[[ExitStack], Callable[[], int]] | None = None
    """Counts its bytes until the stack closes, if it can. Only silent reruns are watched.

    The returned call gives its peak above the start.
    """
