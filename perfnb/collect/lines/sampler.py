"""Sampling which line of the user's code each thread is on. It needs no ptrace and no signal."""

from __future__ import annotations

import _thread
import gc
import os
import sys
import time
from collections.abc import Collection
from contextlib import suppress
from types import CodeType, FrameType
from typing import Protocol

from perfnb.collect.lines.places import IsUsers, Place, Places, Position
from perfnb.collect.lines.tally import Spent, Tally
from perfnb.collect.threads import BareThread, bystander_idents, other_frames

INTERVAL = 0.002


class Meter(Protocol):
    """Something else to read on each tick, such as memory."""

    def start(self) -> None: ...

    def tick(self, place: Place | None) -> None:
        """Called on the sampler's thread, with the line that has just been running."""

    def stop(self, tally: Tally) -> None:
        """Add what it found to the tally."""


class LineSampler:
    """Samples the thread that starts it, and the threads that it hands work to.

    >>> sampler = LineSampler(looks_like_users)
    >>> sampler.start()
    >>> work()
    >>> profile = sampler.stop().profile()
    """

    def __init__(
        self,
        is_users: IsUsers,
        *,
        checked: Collection[CodeType] = (),
        roots: Collection[CodeType] = (),
        meter: Meter | None = None,
    ) -> None:
        """``checked`` is the code under test, if any. A stack ends at any of the ``roots``."""
        self._places, self._meter = Places(is_users, checked, roots), meter
        self._tally = Tally()
        self._thread = BareThread(self._sample)
        self._running = _thread.allocate_lock()
        self._awaiting: FrameType | None = None
        self._collecting_since: float | None = None
        self._collected = 0.0

    def start(self) -> None:
        self._own, self._pid, self._bystanders = _thread.get_ident(), os.getpid(), bystander_idents()
        if self._meter:
            self._meter.start()
        self._running.acquire()
        gc.callbacks.append(self._note_collection)
        self._began = self._last = time.perf_counter()
        self._last_cpu = time.process_time()
        self._thread.start()

    def follow(self, frame: FrameType) -> None:
        """While this coroutine is suspended, its line is the one that waits."""
        self._awaiting = frame

    def stop(self) -> Tally:
        self._tally.seconds += time.perf_counter() - self._began
        self._running.release()
        if os.getpid() == self._pid:
            self._thread.join()
        with suppress(ValueError):
            gc.callbacks.remove(self._note_collection)
        self._awaiting = None
        if self._meter:
            self._meter.stop(self._tally)
        return self._tally

    def _sample(self) -> None:
        while not self._running.acquire(timeout=INTERVAL):
            self._tick()
        self._running.release()

    def _tick(self) -> None:
        now, cpu = time.perf_counter(), time.process_time()
        spent = self._split(now, cpu - self._last_cpu)
        self._last, self._last_cpu = now, cpu
        positions = self._positions()
        self._tally.samples += bool(positions)
        for position in positions:
            self._tally.add(position, spent.times(1 / len(positions)))
        if self._meter:
            self._meter.tick(positions[0].place if positions else None)

    def _positions(self) -> list[Position]:
        frames = other_frames()
        top = frames.pop(self._own, None)
        own = (top and self._places.of_frame(top)) or (
            self._awaiting and self._places.of_frame(self._awaiting)
        )
        others = (
            self._places.of_frame(top) for ident, top in frames.items() if ident not in self._bystanders
        )
        return [each for each in others if each] or ([own] if own else [])

    def _split(self, now: float, cpu: float) -> Spent:
        elapsed = now - self._last
        collected, self._collected = self._collected, 0.0
        if self._collecting_since is not None:
            collected, self._collecting_since = collected + now - self._collecting_since, now
        collected = min(collected, elapsed)
        late, switch = elapsed - INTERVAL, sys.getswitchinterval()
        if switch <= late < 2 * switch:  # the interpreter gave up its lock when it was asked to
            return Spent(python=elapsed - collected, gc=collected)
        busy = max(min(cpu, elapsed), collected)
        return Spent(native=busy - collected, waiting=elapsed - busy, gc=collected)

    def _note_collection(self, phase: str, _: object) -> None:
        now, since = time.perf_counter(), self._collecting_since
        self._collecting_since = now if phase == "start" else None
        if phase != "start" and since is not None:
            self._collected += max(0.0, now - since)
