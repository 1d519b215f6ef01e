"""Reading a traced process's memory: frames, paths and socket addresses, never its data."""

from __future__ import annotations

import os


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
        try:  # not through `read`, as this is done twice for every call
            return int.from_bytes(os.pread(self._fd, 8, address), "little")
        except (OSError, OverflowError):
            return 0

    def text(self, address: int) -> str:
        return os.fsdecode(self.read(address, 4096).partition(b"\0")[0])

    def close(self) -> None:
        if self._fd >= 0:
            os.close(self._fd)
            self._fd = -1
