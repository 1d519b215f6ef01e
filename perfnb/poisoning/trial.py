"""What poisoning needs of the code that it experiments on."""

from __future__ import annotations

from collections.abc import Callable, Set
from contextlib import AbstractContextManager
from typing import Any, Protocol

from perfnb.poisoning.buffers import Buffer, Key
from perfnb.poisoning.entries import Entries

Around = Callable[[], AbstractContextManager[object]]


class RunFailed(Exception):
    """The code raised."""

    def __init__(self, error: BaseException) -> None:
        super().__init__(error)
        self.error = error


class Trial(Protocol):
    """A variant of a check, or a configuration of a search."""

    @property
    def attributes(self) -> Set[str]:
        """The attribute names that its code mentions."""

    def buffers(self) -> dict[Key, Buffer]:
        """The arrays and columns that it may write its answer to."""

    def entries(self) -> list[Entries]:
        """Just after a run: the variables, keys and attributes that may hold its answer."""

    async def enter(self) -> None:
        """Put its starting state in place."""

    async def run(self, around: Around, *, learn: bool = True) -> Any:
        """Run it from the start, inside ``around``, and return its value. Raises ``RunFailed``.

        With ``learn``, also record what it changed.
        """
