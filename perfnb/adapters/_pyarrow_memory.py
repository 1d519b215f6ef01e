"""Arrow's memory pools: emptying them, reading their peak during one run, and finding their methods."""

import ctypes
import os
import platform
import struct
from collections.abc import Callable
from contextlib import ExitStack, suppress
from functools import cache
from typing import Any

from perfnb.state.allocator import EntryKind, EntryPoint

_WORDS = struct.Struct("24q")  # more than a pool's statistics are from its start
# Any pool has its methods in the same order as this one, whose names also spell out their arguments.
_PROXY_TABLE = "_ZTVN5arrow15ProxyMemoryPoolE"
_PROXY_METHODS = {
    "_ZN5arrow15ProxyMemoryPool8AllocateEllPPh": EntryKind.POOL_ALLOCATE,
    "_ZN5arrow15ProxyMemoryPool10ReallocateElllPPh": EntryKind.POOL_REALLOCATE,
    "_ZN5arrow15ProxyMemoryPool4FreeEPhll": EntryKind.POOL_FREE,
}
_TABLE_HEADER_WORDS, _FIRST_METHODS = 2, 8


def _pools(pa: Any) -> dict[str, Any]:
    """Arrow's base pools.

    All others forward to one of these, and the query engine ignores Python's choice.
    """
    return {name: getattr(pa, f"{name}_memory_pool")() for name in pa.supported_memory_backends()}


def release(pa: Any) -> bool:
    """Release the pools' unused memory.

    Other threads may keep pages, so only a watchable pool counts as seen.
    """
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


@cache
def entry_points(pa: Any) -> tuple[EntryPoint, ...]:
    """The virtual methods of the pools that do not use malloc.

    Other processors use another return convention.
    """
    if platform.machine() != "x86_64":
        return ()
    with suppress(OSError, AttributeError, OverflowError, ValueError, struct.error):
        arrow = ctypes.CDLL(pa.lib.__file__, os.RTLD_NOLOAD)
        proxy = (ctypes.c_size_t * (_TABLE_HEADER_WORDS + _FIRST_METHODS)).in_dll(arrow, _PROXY_TABLE)
        methods = proxy[_TABLE_HEADER_WORDS:]
        offsets = {
            kind: 8 * methods.index(ctypes.cast(getattr(arrow, name), ctypes.c_void_p).value or 0)
            for name, kind in _PROXY_METHODS.items()
        }
        tables = [_method_table(pool) for name, pool in _pools(pa).items() if name != "system"]
        return tuple(EntryPoint(table + offset, kind) for table in tables for kind, offset in offsets.items())
    return ()


def _method_table(pool: Any) -> int:
    """The address of a pool's virtual table. Raises unless the type name that it leads to is a pool's."""
    with open("/proc/self/mem", "rb", 0) as memory:

        def word(address: int) -> int:
            return int(struct.unpack("Q", os.pread(memory.fileno(), 8, address))[0])

        table = word(_native_address(pool))
        type_name = os.pread(memory.fileno(), 64, word(word(table - 8) + 8)).partition(b"\0")[0]
    if b"MemoryPool" not in type_name:
        raise ValueError(type_name)
    return table


def _native_address(pool: Any) -> int:
    """The address of the native pool, which is a MemoryPool's last field."""
    return ctypes.c_size_t.from_address(id(pool) + type(pool).__basicsize__ - 8).value


def _raise_to(mark: ctypes.c_int64, old: int) -> None:
    mark.value = max(mark.value, old)


@cache
def _high_water_mark(pa: Any, name: str) -> ctypes.c_int64 | None:
    """The word that ``max_memory`` reads. Arrow has no call that resets it, and its place varies."""
    pool = _pools(pa)[name]
    for _ in range(2):  # now the peak differs from the bytes in use, and from the bytes ever allocated
        pa.allocate_buffer(1, pool)
    address = _native_address(pool)  # through /proc, a wrong guess cannot crash
    with (
        suppress(OSError, OverflowError, ValueError, struct.error),
        open("/proc/self/mem", "rb", 0) as memory,
    ):
        memory.seek(address)
        words = _WORDS.unpack(memory.read(_WORDS.size))
        if words.count(peak := pool.max_memory()) == 1:
            return ctypes.c_int64.from_address(address + 8 * words.index(peak))
    return None
