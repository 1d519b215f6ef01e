"""Messages of any size between a copy and its parent."""

import select
import socket
from collections.abc import Callable

_HEADER_BYTES, _TICK_MILLISECONDS = 8, 100


class Channel:
    """One end of a message channel. It raises ``EOFError`` once the other end has gone.

    With ``check``, a wait calls it at least every tick. It raises to give up, or says how long it may wait.
    """

    def __init__(self, end: socket.socket, check: Callable[[], float] | None = None) -> None:
        self._end, self._check = end, check
        end.setblocking(check is None)

    def send(self, message: bytes) -> None:
        header = len(message).to_bytes(_HEADER_BYTES, "little")
        for part in [header + message] if len(message) < 2**16 else [header, message]:
            self._move(
                memoryview(part), lambda rest: self._end.send(rest, socket.MSG_NOSIGNAL), select.POLLOUT
            )

    def receive(self) -> bytearray:
        return self._read(int.from_bytes(self._read(_HEADER_BYTES), "little"))

    def _read(self, size: int) -> bytearray:
        data = bytearray(size)
        self._move(memoryview(data), self._end.recv_into, select.POLLIN)
        return data

    def _move(self, rest: memoryview, step: Callable[[memoryview], int], event: int) -> None:
        while rest:
            try:
                count = step(rest)
            except BlockingIOError:
                self._wait(event)
                continue
            except ConnectionError:
                count = 0
            if not count:
                raise EOFError
            rest = rest[count:]

    def _wait(self, event: int) -> None:
        assert self._check
        waiter = select.poll()
        waiter.register(self._end, event)
        while not waiter.poll(min(_TICK_MILLISECONDS, self._check() * 1000)):
            pass
