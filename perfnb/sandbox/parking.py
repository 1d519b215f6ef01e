"""Moving large saved buffers to a temporary file for a while, so that a run can have their memory."""

import os
import pickle
import tempfile
from collections.abc import Iterable, Sequence
from contextlib import ExitStack, suppress
from typing import IO, Any, NamedTuple

from perfnb.sandbox.copy_budget import require_room
from perfnb.state.slots import Slot

_MIN_BYTES = 2**16


class _Place(NamedTuple):
    offset: int
    nbytes: int


class Parking:
    def __init__(self, undo: ExitStack) -> None:
        """Create an unnamed temporary file, which is removed when ``undo`` closes."""
        self.nbytes = 0
        self._undo = undo
        self._file: IO[bytes] | None = None
        self._parked: list[tuple[dict[int, Any], int]] = []

    def park(self, tables: Iterable[dict[int, Any]], slots: Sequence[Slot]) -> None:
        """Move the large buffers in these tables of states to the file. What does not fit stays in memory."""
        with suppress(OSError, MemoryError):
            for states in tables:
                # The other slots' states are the user's own objects, and no copies.
                for index in [index for index in states if slots[index].nbytes >= _MIN_BYTES]:
                    self._park(states, index)
            if self._file:
                os.fsync(self._file.fileno())  # pages count against a limit until they are written

    def bring_back(self) -> None:
        """Read the buffers back, or raise ``MemoryError`` or ``OSError``.

        A table emptied meanwhile stays empty.
        """
        waiting = [(states, index) for states, index in self._parked if index in states]
        require_room(self.nbytes if waiting else 0)
        for states, index in waiting:
            state = states[index]
            states[index] = tuple(map(self._read, state)) if type(state) is tuple else self._read(state)
        self.nbytes, self._parked = 0, []

    def _park(self, states: dict[int, Any], index: int) -> None:
        state = states[index]
        parts = state if type(state) is tuple else (state,)
        if any(sizes := list(map(_plain_bytes, parts))):
            places = tuple(
                self._write(each, size) if size else each for each, size in zip(parts, sizes, strict=True)
            )
            states[index] = places if type(state) is tuple else places[0]
            self._parked.append((states, index))
            self.nbytes += sum(sizes)

    def _write(self, buffer: object, nbytes: int) -> _Place:
        if self._file is None:
            self._file = self._undo.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
        place = _Place(self._file.tell(), nbytes)
        pickle.dump(buffer, self._file, protocol=5)
        self._file.flush()
        return place

    def _read(self, part: Any) -> Any:
        if type(part) is not _Place or self._file is None:
            return part
        self._file.seek(part.offset)
        return pickle.load(self._file)


def _plain_bytes(value: Any) -> int:
    """The size of a large buffer that refers to no object, and else 0."""
    try:
        with memoryview(value) as view:
            return view.nbytes if view.nbytes >= _MIN_BYTES and "O" not in view.format else 0
    except (TypeError, ValueError, BufferError):
        return 0
