"""Purging a jemalloc that is linked into an extension module, which need not export it."""

import ctypes
import mmap
import os
import struct
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from typing import Any, NamedTuple

_MALLCTL = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_char_p, *[ctypes.c_void_p] * 3, ctypes.c_size_t)
_PURGE_ALL = b"arena.4096.purge"  # MALLCTL_ARENAS_ALL
_ELF_64_LITTLE_ENDIAN = b"\x7fELF\x02\x01"
_SECTION, _SYMBOL = struct.Struct("<4xI8xQQQI20x"), struct.Struct("<IBxHQ8x")
_SYMBOL_TABLE, _FUNCTION = 2, 2
_COMPARED_BYTES = 64


class _Section(NamedTuple):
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


@cache
def _find(path: str, name: str) -> Any:
    with (
        suppress(OSError, ValueError, IndexError, struct.error),
        open(path, "rb") as file,
        mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as image,
    ):
        for offset in _function_offsets(image, name.encode()):
            # The file may have been replaced since it was loaded.
            for address in _addresses(path, offset):
                if ctypes.string_at(address, _COMPARED_BYTES) == image[offset : offset + _COMPARED_BYTES]:
                    return _MALLCTL(address)
    with suppress(OSError, AttributeError):
        return _MALLCTL((name, ctypes.CDLL(path, os.RTLD_NOLOAD)))
    return None


def _function_offsets(image: mmap.mmap, name: bytes) -> Iterator[int]:
    """Where in the file a function of that name begins, by the full symbol table."""
    if image[: len(_ELF_64_LITTLE_ENDIAN)] != _ELF_64_LITTLE_ENDIAN:
        return
    (first,), (count,) = struct.unpack_from("<Q", image, 0x28), struct.unpack_from("<H", image, 0x3C)
    sections = [_Section(*_SECTION.unpack_from(image, first + i * _SECTION.size)) for i in range(count)]
    for table in (each for each in sections if each.kind == _SYMBOL_TABLE):
        for name_at in _occurrences(image, sections[table.link], name + b"\0"):
            for at in _occurrences(image, table, struct.pack("<I", name_at)):
                if at % _SYMBOL.size == 0:
                    _, kind, section, value = _SYMBOL.unpack_from(image, table.offset + at)
                    if kind & 0xF == _FUNCTION and section:
                        yield sections[section].offset + value - sections[section].address


def _occurrences(image: mmap.mmap, section: _Section, wanted: bytes) -> Iterator[int]:
    at = section.offset - 1
    while (at := image.find(wanted, at + 1, section.offset + section.size)) >= 0:
        yield at - section.offset


def _addresses(path: str, offset: int) -> Iterator[int]:
    """Where that part of the file is mapped as code."""
    with open("/proc/self/maps", "rb") as maps:
        rows = [line.rstrip(b"\n").split(maxsplit=5) for line in maps]
    for span, access, mapped_from, *_, file in rows:
        if access.startswith(b"r-x") and file == os.fsencode(os.path.realpath(path)):
            start, end = (int(each, 16) for each in span.split(b"-"))
            if start <= (address := start + offset - int(mapped_from, 16)) <= end - _COMPARED_BYTES:
                yield address
