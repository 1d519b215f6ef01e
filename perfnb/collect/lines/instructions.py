"""Mapping a stack of instruction addresses to the user's line, and to whether it is in a compiled call."""

from __future__ import annotations

import dis
from bisect import bisect_right
from collections.abc import Iterator
from itertools import islice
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


class Instructions:
    """Resolves instruction addresses in the code that ``places`` has seen. Other frames are skipped."""

    def __init__(self, places: Places) -> None:
        self._places = places
        self._starts: list[int] = []
        self._codes: dict[int, tuple[Code, bytes]] = {}
        self._meanings: dict[bytes, ResolvedStack] = {}

    def meaning(self, instructions: bytes) -> ResolvedStack:
        self._catch_up()
        if (found := self._meanings.get(instructions)) is None:
            addresses = memoryview(instructions).cast("Q")
            top = self._find(addresses[0])
            in_call = top is not None and top[1][top[2]] in CALLS
            is_whole = any(self._places.is_root(each[0].code) for each in map(self._find, addresses) if each)
            found = ResolvedStack(position_of(self._stack(instructions)), in_call, is_whole)
            self._meanings[instructions] = found
        return found

    def frames(self, instructions: bytes) -> Iterator[tuple[Code, int]]:
        """Each frame's code and offset, from the innermost out."""
        self._catch_up()
        for known, _, offset in filter(None, map(self._find, memoryview(instructions).cast("Q"))):
            if self._places.is_root(known.code):
                return
            yield known, offset

    def _catch_up(self) -> None:
        if len(self._codes) == len(self._places.codes) and len(self._meanings) <= _MAX_REMEMBERED:
            return
        self._meanings.clear()
        for known in list(islice(self._places.codes.values(), len(self._codes), None)):
            start = id(known.code) + CodeType.__basicsize__  # the bytecode follows the fixed fields
            self._codes[start] = known, known.code.co_code
            self._starts.append(start)
        self._starts.sort()

    def _find(self, address: int) -> tuple[Code, bytes, int] | None:
        """The code that holds an address, its bytecode, and the offset in that."""
        if index := bisect_right(self._starts, address):
            start = self._starts[index - 1]
            known, bytecode = self._codes[start]
            if address - start < len(bytecode):
                return known, bytecode, address - start
        return None

    def _stack(self, instructions: bytes) -> Iterator[tuple[Code, int]]:
        for known, offset in self.frames(instructions):
            yield known, line_at(known.code, offset) if known.is_users else 0
