"""The threads behind a line sampler. Starting them costs more than a quick cell, so they can serve many."""

import _thread
import os
import threading
from typing import Protocol

from perfnb.collect.lines.peeker import PEEK_SECONDS, open_peeker
from perfnb.collect.threads import BareThread
from perfnb.collect.usage import Traffic, thread_traffic

_FOREVER = -1.0


class Client(Protocol):
    def interval(self) -> float:
        """The seconds until the next tick."""

    def tick(self) -> None: ...


class Ticker:
    """The threads that sample the thread that creates it. They sleep while there is no client."""

    def __init__(self, peek_seconds: float = PEEK_SECONDS) -> None:
        self.peeker = open_peeker(peek_seconds)
        self._native_id: int | None = None
        self._traffic: Traffic | None = Traffic(0, 0)
        """``None`` if it has ticked since that was read."""
        self.is_open = True
        self._client: Client | None = None
        self._timeout = _FOREVER
        self._pid = os.getpid()
        self._asleep, self._ticking = _thread.allocate_lock(), _thread.allocate_lock()
        self._asleep.acquire()
        self._thread = BareThread(self._serve)
        self._thread.start()

    @property
    def is_here(self) -> bool:
        """Whether its threads exist in this process. They do not in a forked child."""
        return os.getpid() == self._pid

    def cpu_seconds(self) -> float:
        return self._thread.cpu_seconds() + (self.peeker.thread.cpu_seconds() if self.peeker else 0.0)

    def traffic(self) -> Traffic:
        """The I/O of the thread that ticks."""
        if (known := self._traffic) is None or self._ticking.locked():
            known = self._traffic = thread_traffic(self._native_id)
        return known

    def begin(self, client: Client) -> None:
        """Start ticking for a client. The ticking thread takes the GIL, so it wakes only if the run lasts."""
        self._client = client
        if self.peeker:
            self.peeker.wake()
        else:
            self.wake()

    def end(self) -> None:
        """Stop ticking, and wait for any tick in progress."""
        if self.is_here:
            if self.peeker:
                self.peeker.sleep()
            with self._ticking:
                self._client = None
                if self._timeout != _FOREVER:
                    self.wake()

    def close(self) -> None:
        self.is_open = False
        if self.is_here:
            self.wake()
            if self.peeker:
                self.peeker.stop()
            self._thread.join()
            if self.peeker:
                self.peeker.close()
        self.peeker = None

    def wake(self) -> None:
        """End the wait for the next tick."""
        if self._asleep.locked():
            self._asleep.release()

    def _serve(self) -> None:
        self._native_id = threading.get_native_id()
        try:
            while self.is_open:
                if self.peeker and self._timeout == _FOREVER:
                    self.peeker.wait()
                else:
                    self._asleep.acquire(timeout=self._timeout)
                with self._ticking:
                    if self._client:
                        self._client.tick()
                        self._traffic = None
                    self._timeout = self._client.interval() if self._client else _FOREVER
        finally:
            self.is_open = False
