"""Copying and comparing NumPy arrays, so that a large one's elements are kept only once.

The starting state, each variant's end and the frozen results are often the same bit for bit.
"""

import weakref
import zlib
from collections.abc import Hashable, Iterator
from typing import Any

_SHARED_BYTES = 2**20
_SAMPLES, _MAX_ALIKE = 64, 4
_PIECE_ITEMS = 2**13  # larger temporaries are mapped afresh each time, which costs more than comparing
_PIECE_WORDS, _SUMMED_WORDS = 2**16, 511  # odd, so that flipping every sign bit shows

_copies: weakref.WeakValueDictionary[Hashable, Any] = weakref.WeakValueDictionary()


def lasting_copy(array: Any) -> Any:
    """A copy of a plain array. A large one is read-only, and may be one that was handed out before."""
    if array.nbytes < _SHARED_BYTES or array.dtype.hasobject:
        return array.copy(order="K")
    sample = array.flat[:: array.size // _SAMPLES + 1].tobytes()
    keys = [(array.shape, array.strides, array.dtype, hash(sample), place) for place in range(_MAX_ALIKE)]
    for key in keys:
        if (known := _copies.get(key)) is not None and same_bits(array, known):
            return known
    copy = array.copy(order="K")
    copy.flags.writeable = False
    _copies[next((key for key in keys if key not in _copies), keys[-1])] = copy
    return copy


def same_bits(now: Any, then: Any) -> bool:
    """Exact equality of two of one shape and type, in which NaN equals NaN and -0.0 differs from 0.0."""
    if now.size == 0 or now.itemsize == 0:
        return True
    if now.dtype.kind == "T":  # variable-width strings, whose bytes are offsets
        return bool(((now == then) | (now != now) & (then != then)).all())
    if now.flags.f_contiguous:
        now, then = now.T, then.T
    if now.flags.c_contiguous and then.flags.c_contiguous:
        now, then = now.reshape(-1), then.reshape(-1)
        if now.nbytes >= _SHARED_BYTES and not now.dtype.hasobject:
            return _same_words(now.view("u1"), then.view("u1"))
    return all(one.tobytes() == other.tobytes() for one, other in pieces(now, then))


def _same_words(now: Any, then: Any) -> bool:
    """Compare two arrays' memory word by word, without the copy that ``tobytes`` would make."""
    whole = len(now) - len(now) % 8
    words = pieces(now[:whole].view("u8"), then[:whole].view("u8"), items=_PIECE_WORDS)
    return now[whole:].tobytes() == then[whole:].tobytes() and all((a == b).all() for a, b in words)


def checksum(array: Any) -> int:
    """Of a contiguous array, as fast as memory can be read. It misses a reordering within a few kilobytes."""
    data = array.reshape(-1, order="A").view("u1")
    whole = len(data) - len(data) % (8 * _SUMMED_WORDS)
    sums = data[:whole].view("u8").reshape(-1, _SUMMED_WORDS).sum(axis=1)
    return zlib.crc32(data[whole:], zlib.crc32(sums))


def pieces(*arrays: Any, items: int = _PIECE_ITEMS) -> Iterator[tuple[Any, ...]]:
    """Split arrays of one shape into matching pieces, so that working on them needs little memory."""
    first = arrays[0]
    step = max(1, items * len(first) // max(1, first.size))
    return (tuple(each[at : at + step] for each in arrays) for at in range(0, len(first), step))
