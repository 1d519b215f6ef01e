"""Reading a traced process's memory: frames, paths and socket addresses, never its data."""

from __future__ import annotations

import os
import struct

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable

_unpack_word = struct.Struct("Q").unpack


class Memory:
    """One process's address space. A failed read gives no bytes."""

    def __init__(self, pid: int) -> None:
        try:
            self._fd = os.open(f"/proc/{pid}/mem", os.O_RDONLY)
        except OSError:
            self._fd = -1

    def read(self, address: int, size: int) -> bytes:
        try:
            return os.pread(self._fd, size, address)
        except (OSError, OverflowError):
            return b""

    def word(self, address: int) -> int:
        return self.follow(address, (0,))

    def follow(self, address: int, offsets: Iterable[int]) -> int:
        """Go along a chain of pointers, each at its offset from the one before. 0 if it breaks."""
        try:
            for offset in offsets:
                (address,) = _unpack_word(os.pread(self._fd, 8, address + offset))
        except (OSError, OverflowError, struct.error):
            return 0
        return address

    def text(self, address: int) -> str:
        return os.fsdecode(self.read(address, 4096).partition(b"\0")[0])

    def close(self) -> None:
        if self._fd >= 0:
            os.close(self._fd)
            self._fd = -1
