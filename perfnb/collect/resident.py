"""A process's resident memory, as Linux reports it."""

import re
from pathlib import Path
from typing import NamedTuple

from perfnb.collect import procfs

_FIELD = re.compile(rb"\n(VmRSS|VmHWM|RssFile):\s*(\d+) kB")


class Resident(NamedTuple):
    """A process's resident memory, in bytes."""

    now: int
    peak: int
    of_files: int
    """The part of ``now`` that is code and mapped files, which nothing allocated."""

    def growth(self, start: "Resident") -> int:
        return (self.now - self.of_files) - (start.now - start.of_files)

    def peak_growth(self, start: "Resident") -> int:
        """The peak growth since ``start``. The high-water mark counts only if it has risen."""
        at_peak = self.peak - start.now - max(0, self.of_files - start.of_files)
        return max(0, self.growth(start), at_peak if self.peak > start.peak else 0)


def read_resident(pid: int | str = "self") -> Resident:
    """Read a process's resident memory. Raises ``OSError`` without ``/proc``, or if the process has ended."""
    sizes = {name: int(size) * 1024 for name, size in _FIELD.findall(procfs.read(f"{pid}/status"))}
    if b"VmHWM" not in sizes:
        raise ProcessLookupError(pid)
    return Resident(sizes[b"VmRSS"], sizes[b"VmHWM"], sizes.get(b"RssFile", 0))


def reset_file(pid: int | str = "self") -> Path:
    """The file that resets the high-water mark when 5 is written to it."""
    return Path(f"/proc/{pid}/clear_refs")
