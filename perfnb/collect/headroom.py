"""How much more memory this process can take, under every limit that applies to it."""

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

_MEMBERSHIP, _GROUPS = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")
# By controller, which is empty in version 2: the limit's file, the use's, and the prefix in memory.stat.
_GROUP_FILES = {
    "": ("memory.max", "memory.current", ""),
    "memory": ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_"),
}
_UNLIMITED = 2**62


def available_bytes() -> int:
    return min(resident_room(), address_room())


def resident_room() -> int:
    """The memory left in the machine and in the process's control groups. Beyond it the process is killed."""
    import psutil

    return max(0, min(psutil.virtual_memory().available, group_room()))


def group_room() -> int:
    """The memory left in the process's control groups alone."""
    return max(0, min(_group_rooms(), default=_UNLIMITED))


def address_room() -> int:
    """The memory left under ``RLIMIT_AS`` and ``RLIMIT_DATA``. Beyond it an allocation fails."""
    room = _UNLIMITED
    with suppress(ImportError, OSError):  # not Linux
        import resource

        for kind, column in ((resource.RLIMIT_AS, 0), (resource.RLIMIT_DATA, 5)):
            if (limit := resource.getrlimit(kind)[0]) != resource.RLIM_INFINITY:
                pages = int(Path("/proc/self/statm").read_bytes().split()[column])
                room = min(room, limit - pages * resource.getpagesize())
    return max(0, room)


def _group_rooms() -> Iterator[int]:
    for folder, (limit_file, use_file, prefix) in _groups():
        with suppress(OSError, ValueError):  # not mounted there, or the limit is "max"
            if (limit := int((folder / limit_file).read_bytes())) < _UNLIMITED:
                counts = dict(line.split() for line in (folder / "memory.stat").read_text().splitlines())
                cache = sum(int(counts.get(f"{prefix}{age}_file", 0)) for age in ("active", "inactive"))
                yield limit - int((folder / use_file).read_bytes()) + cache  # the page cache can be reclaimed


def _groups() -> Iterator[tuple[Path, tuple[str, str, str]]]:
    """The process's memory groups and those above them. A container may show its own as the root."""
    with suppress(OSError):
        for line in os.fsdecode(_MEMBERSHIP.read_bytes()).splitlines():
            _, controller, name = line.split(":", 2)
            if files := _GROUP_FILES.get(controller):
                group = Path(name.lstrip("/"))
                yield from ((_GROUPS / controller / each, files) for each in (group, *group.parents))
