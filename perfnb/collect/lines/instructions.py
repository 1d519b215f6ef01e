"""Mapping a stack of instruction addresses to the user's line, and to whether it is in a compiled call."""

from __future__ import annotations

import dis
from bisect import bisect_right
from collections.abc import Iterable, Iterator
from itertools import islice
from operator import itemgetter
from types import CodeType
from typing import NamedTuple

from perfnb.collect.lines.places import Code, Places, Position, line_at, position_of

CALLS = frozenset(
    dis.opmap[name] for name in ("PRECALL", "CALL", "CALL_KW", "CALL_FUNCTION_EX") if name in dis.opmap
)
_MAX_REMEMBERED = 20_000


class ResolvedStack(NamedTuple):
    position: Position | None
    in_call: bool
    """Whether the innermost frame is making a call. Since that has no frame, it is a compiled function's."""
    is_whole: bool
    """Whether it reaches a root. Frames that come and go while they are read leave a stack cut short."""


class _Frame(NamedTuple):
    known: Code
    offset: int
    line: int
    """Only for the user's code."""


class Instructions:
    """Resolves instruction addresses in the code that ``places`` has seen. Other frames are skipped."""

    def __init__(self, places: Places) -> None:
        self._places = places
        self._starts: list[int] = []
        self._codes: dict[int, tuple[Code, int]] = {}
        self._frames: dict[int, _Frame] = {}
        self._unknown: set[int] = set()
        self._meanings: dict[bytes, ResolvedStack] = {}
        self._counts = 0, 0

    def meaning(self, instructions: bytes) -> ResolvedStack:
        self._catch_up()
        if (found := self._meanings.get(instructions)) is None:
            addresses = memoryview(instructions).cast("Q")
            frames, is_whole = self._resolve(addresses)
            top = self._frames.get(addresses[0])
            in_call = top is not None and top.known.code.co_code[top.offset] in CALLS
            position = position_of(map(itemgetter(0, 2), frames))
            found = self._meanings[instructions] = ResolvedStack(position, in_call, is_whole)
        return found

    def frames(self, instructions: bytes) -> Iterator[tuple[Code, int]]:
        """Each frame's code and offset, from the innermost out."""
        self._catch_up()
        return map(itemgetter(0, 1), self._resolve(memoryview(instructions).cast("Q"))[0])

    def _catch_up(self) -> None:
        counts = len(self._places.codes), len(self._places.roots)
        if counts == self._counts and len(self._meanings) <= _MAX_REMEMBERED:
            return
        self._counts = counts
        self._meanings.clear()
        self._unknown.clear()
        for known in list(islice(self._places.codes.values(), len(self._codes), None)):
            start = id(known.code) + CodeType.__basicsize__  # the bytecode follows the fixed fields
            self._codes[start] = known, len(known.code.co_code)
            self._starts.append(start)
        self._starts.sort()

    def _resolve(self, addresses: Iterable[int]) -> tuple[list[_Frame], bool]:
        """The frames up to a root, and whether there is one."""
        frames: list[_Frame] = []
        for address in addresses:
            if frame := self._frames.get(address) or (address not in self._unknown and self._find(address)):
                if self._places.is_root(frame.known.code):
                    return frames, True
                frames.append(frame)
        return frames, False

    def _find(self, address: int) -> _Frame | None:
        if index := bisect_right(self._starts, address):
            start = self._starts[index - 1]
            known, size = self._codes[start]
            if (offset := address - start) < size:
                line = line_at(known.code, offset) if known.is_users else 0
                return self._frames.setdefault(address, _Frame(known, offset, line))
        self._unknown.add(address)
        return None
