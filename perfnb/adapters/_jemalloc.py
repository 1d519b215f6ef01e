"""A jemalloc that is linked into an extension module, which need not export it."""

import ctypes
import mmap
import os
import struct
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from itertools import islice
from typing import Any, NamedTuple

from perfnb.state.allocator import EntryKind, EntryPoint

_MALLCTL = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_char_p, *[ctypes.c_void_p] * 3, ctypes.c_size_t)
_PURGE_ALL = b"arena.4096.purge"  # MALLCTL_ARENAS_ALL
_ELF_64_LITTLE_ENDIAN = b"\x7fELF\x02\x01"
_SECTION, _SYMBOL = struct.Struct("<II8xQQQI20x"), struct.Struct("<IBxHQ8x")
_SYMBOL_TABLE, _FUNCTION = 2, 2
_COMPARED_BYTES = 64
_UNREADABLE = (OSError, ValueError, IndexError, struct.error)
_ENTRIES = {
    **dict.fromkeys(("malloc", "mallocx"), EntryKind.MALLOC),
    "calloc": EntryKind.CALLOC,
    **dict.fromkeys(("realloc", "rallocx"), EntryKind.REALLOC),
    "sdallocx": EntryKind.FREE,
}


class _Section(NamedTuple):
    name: int
    kind: int
    address: int
    offset: int
    size: int
    link: int


def purge(module: object, mallctl: str) -> bool:
    """Return all unused pages to the system. False if the module has no function of that name."""
    path = getattr(module, "__file__", None)
    control = _find(path, mallctl) if path else None
    return control is not None and control(_PURGE_ALL, None, None, None, 0) == 0


def rust_entry_points(module: object, prefix: str) -> tuple[EntryPoint, ...]:
    """Rust calls jemalloc through the module's global offset table, unless the linker has bypassed it."""
    path = getattr(module, "__file__", None)
    return _entry_points(path, prefix) if path else ()


@cache
def _entry_points(path: str, prefix: str) -> tuple[EntryPoint, ...]:
    with suppress(*_UNREADABLE), _image(path) as image:
        (table,) = (each for each in _sections(image) if _is_named(image, each, b".got"))
        found = []
        for name, kind in _ENTRIES.items():
            ((address, base),) = islice(_loaded_functions(image, path, prefix + name), 1)
            start = base + table.address
            pointers = memoryview(ctypes.string_at(start, table.size)).cast("Q").tolist()
            found.append(EntryPoint(start + 8 * pointers.index(address), kind))
        return tuple(found)
    return ()


@cache
def _find(path: str, name: str) -> Any:
    with suppress(*_UNREADABLE), _image(path) as image:
        for address, _ in _loaded_functions(image, path, name):
            return _MALLCTL(address)
    with suppress(OSError, AttributeError):
        return _MALLCTL((name, ctypes.CDLL(path, os.RTLD_NOLOAD)))
    return None


def _image(path: str) -> mmap.mmap:
    with open(path, "rb") as file:
        return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)


def _loaded_functions(image: mmap.mmap, path: str, name: str) -> Iterator[tuple[int, int]]:
    """The address of a function of that name, and that of the module."""
    for offset, value in _function_offsets(image, name.encode()):
        for address in _addresses(path, offset):
            # The file may have been replaced since it was loaded.
            if ctypes.string_at(address, _COMPARED_BYTES) == image[offset : offset + _COMPARED_BYTES]:
                yield address, address - value


def _sections(image: mmap.mmap) -> list[_Section]:
    if image[: len(_ELF_64_LITTLE_ENDIAN)] != _ELF_64_LITTLE_ENDIAN:
        return []
    (first,), (count,) = struct.unpack_from("<Q", image, 0x28), struct.unpack_from("<H", image, 0x3C)
    return [_Section(*_SECTION.unpack_from(image, first + i * _SECTION.size)) for i in range(count)]


def _is_named(image: mmap.mmap, section: _Section, name: bytes) -> bool:
    at = _sections(image)[struct.unpack_from("<H", image, 0x3E)[0]].offset + section.name
    return image[at : at + len(name) + 1] == name + b"\0"


def _function_offsets(image: mmap.mmap, name: bytes) -> Iterator[tuple[int, int]]:
    """Where a function of that name begins, in the file and in the module, by the full symbol table."""
    sections = _sections(image)
    for table in (each for each in sections if each.kind == _SYMBOL_TABLE):
        for name_at in _occurrences(image, sections[table.link], name + b"\0"):
            for at in _occurrences(image, table, struct.pack("<I", name_at)):
                if at % _SYMBOL.size == 0:
                    _, kind, section, value = _SYMBOL.unpack_from(image, table.offset + at)
                    if kind & 0xF == _FUNCTION and section:
                        yield sections[section].offset + value - sections[section].address, value


def _occurrences(image: mmap.mmap, section: _Section, wanted: bytes) -> Iterator[int]:
    """Find bytes in a section, searching from the end, where a linker puts the C libraries' symbols."""
    end = section.offset + section.size
    while (at := image.rfind(wanted, section.offset, end)) >= 0:
        yield at - section.offset
        end = at + len(wanted) - 1


def _addresses(path: str, offset: int) -> Iterator[int]:
    """Where that part of the file is mapped as code."""
    wanted = os.fsencode(os.path.realpath(path))
    with open("/proc/self/maps", "rb") as maps:
        rows = [line.split(maxsplit=5) for line in maps.read().split(b"\n") if wanted in line]
    for span, access, mapped_from, *_, file in rows:
        if access.startswith(b"r-x") and file == wanted:
            start, end = (int(each, 16) for each in span.split(b"-"))
            if start <= (address := start + offset - int(mapped_from, 16)) <= end - _COMPARED_BYTES:
                yield address
