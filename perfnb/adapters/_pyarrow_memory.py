"""Arrow's memory pools: emptying them, and reading their peak during one run."""

import ctypes
import struct
from collections.abc import Callable
from contextlib import ExitStack, suppress
from functools import cache
from typing import Any

_WORDS = struct.Struct("24q")  # more than a pool's statistics are from its start


def _pools(pa: Any) -> dict[str, Any]:
    """Any other pool passes its requests on to one of these. The query engine ignores Python's choice."""
    return {name: getattr(pa, f"{name}_memory_pool")() for name in pa.supported_memory_backends()}


def release(pa: Any) -> bool:
    """Its other threads may keep some pages, so only a pool that can be watched counts as seen."""
    current = pa.default_memory_pool()
    used = {name: pool for name, pool in _pools(pa).items() if pool.max_memory()}
    try:
        for pool in used.values():
            pa.set_memory_pool(pool)  # `release_unused` acts on the default, whichever pool it is called on
            pool.release_unused()
    finally:
        pa.set_memory_pool(current)
    return all(_high_water_mark(pa, name) is not None for name in used)


def watch(pa: Any, undo: ExitStack) -> Callable[[], int]:
    """Lower each pool's high-water mark for the run. A proxy pool would miss the query engine."""
    starts = []
    for name, pool in _pools(pa).items():
        if old := pool.max_memory():
            if (mark := _high_water_mark(pa, name)) is None:
                continue
            undo.callback(_raise_to, mark, old)
            mark.value = pool.bytes_allocated()
        starts.append((pool, pool.max_memory()))
    return lambda: sum(pool.max_memory() - start for pool, start in starts)


def _raise_to(mark: ctypes.c_int64, old: int) -> None:
    mark.value = max(mark.value, old)


@cache
def _high_water_mark(pa: Any, name: str) -> ctypes.c_int64 | None:
    """The word that ``max_memory`` reads. Arrow has no call that resets it, and its place varies."""
    pool = _pools(pa)[name]
    for _ in range(2):  # now the peak differs from the bytes in use, and from the bytes ever allocated
        pa.allocate_buffer(1, pool)
    # A MemoryPool's last field points to the native pool. Through /proc, a wrong guess cannot crash.
    address = ctypes.c_size_t.from_address(id(pool) + type(pool).__basicsize__ - 8).value
    with (
        suppress(OSError, OverflowError, ValueError, struct.error),
        open("/proc/self/mem", "rb", 0) as memory,
    ):
        memory.seek(address)
        words = _WORDS.unpack(memory.read(_WORDS.size))
        if words.count(peak := pool.max_memory()) == 1:
            return ctypes.c_int64.from_address(address + 8 * words.index(peak))
    return None
