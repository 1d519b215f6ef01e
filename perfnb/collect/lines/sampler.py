"""Sampling which line of the user's code each thread is on. It needs no ptrace and no signal.

A thread reads the others' frames on each *tick*. It needs the GIL for that, which it gets only at a call or
at the end of a loop. So where the peeker works, its readings divide the starting thread's time among lines.
"""

from __future__ import annotations

import _thread
import asyncio
import time
from collections.abc import Collection, Mapping
from inspect import CO_COROUTINE
from types import CodeType, FrameType
from typing import NamedTuple, Protocol

from perfnb.collect.contention import waited_seconds
from perfnb.collect.lines.gc_clock import GcClock
from perfnb.collect.lines.instructions import Instructions
from perfnb.collect.lines.late_ticks import guessed, holder, was_held
from perfnb.collect.lines.patterns.watch import PatternWatch
from perfnb.collect.lines.peeker import Peek, Peeker
from perfnb.collect.lines.places import IsUsers, Places, Position
from perfnb.collect.lines.tally import Spent, Tally
from perfnb.collect.lines.ticker import Ticker
from perfnb.collect.threads import bystander_idents, other_frames
from perfnb.model.advice import MIN_SECONDS

INTERVAL = 0.002


class _Pace(NamedTuple):
    """The time between ticks: a share of the run so far, within limits in seconds."""

    share: float
    least: float
    most: float


_IN_A_CHECK, _IN_A_WATCHED_CELL = _Pace(1 / 6, 0.005, 0.06), _Pace(1, 0.02, 0.12)
_WITH_WORKERS, _AFTER_WORKERS = _Pace(1 / 100, INTERVAL, 0.06), _Pace(1 / 100, 0.005, 0.06)
"""The peeker reads only the starting thread, and not a coroutine that is suspended."""
_CLOCK_LAG = 0.01
"""The CPU time of a running thread reaches the process's clock up to so much later."""


class Meter(Protocol):
    """Something else to read on each tick, such as memory."""

    def start(self) -> None: ...

    def tick(self) -> None:
        """Called on the sampler's thread."""

    def stop(self, tally: Tally) -> None:
        """Add what it found to the tally."""


class _Sample(NamedTuple):
    position: Position | None
    spent: Spent
    looks: int = 1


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
        ticker: Ticker | None = None,
    ) -> None:
        """``checked`` is the code under test, if any. A stack ends at any of the ``roots``.

        A watcher of many cells passes its own ``ticker`` to reuse.
        """
        self._places, self._meter = Places(is_users, checked, roots), meter
        self._instructions = Instructions(self._places)
        self._patterns = PatternWatch(self._places, self._instructions)
        self._tally, self._gc = Tally(), GcClock()
        self._lent = ticker
        self._peeker: Peeker | None = None
        self._awaiting: FrameType | None = None
        self._expected: list[tuple[CodeType, Mapping[str, object]]] = []
        self._resumed: float | None = None
        self._workers: list[Position] = []
        self._had_workers = self._awaits = False
        self._weighed = self._spare_cpu = self._tick_seconds = 0.0

    @property
    def cpu_seconds(self) -> float:
        """The CPU time that the sampler's own threads have used so far."""
        return self._ticker.cpu_seconds() - self._cpu_before

    @property
    def so_far(self) -> Tally:
        """The times until now. Read them only in a meter's ``tick``, while nothing adds to them."""
        return self._tally

    def start(self, *, paused: bool = False) -> None:
        self._own, self._bystanders = _thread.get_ident(), bystander_idents()
        self._ticker = self._lent or Ticker()
        self._peeker, self._delay = self._ticker.peeker, waited_seconds()
        if self._meter:
            self._meter.start()
        self._gc.start()
        self._began = self._last = time.perf_counter()
        self._last_cpu, self._cpu_before = time.process_time(), self._ticker.cpu_seconds()
        self._ticker.begin(self)
        if not paused:
            self.resume()

    def resume(self) -> None:
        """Resume sampling. Like ``pause``, it makes no system call."""
        self._resumed = time.perf_counter()
        if self._peeker:
            self._peeker.paused.value = 0

    def pause(self) -> None:
        """Leave what runs from now on out of the profile."""
        if self._peeker:
            self._peeker.paused.value = 1
        if self._resumed is not None:
            self._tally.seconds += time.perf_counter() - self._resumed
        self._resumed = None

    def expect(self, code: CodeType, namespace: Mapping[str, object]) -> None:
        """Register code that is about to run, and that may be gone before a tick has seen it."""
        self._expected.append((code, namespace))
        if code.co_flags & CO_COROUTINE and not self._awaits:
            self._awaits = True
            self._ticker.wake()

    def follow(self, frame: FrameType) -> None:
        """Charge time to this coroutine's line while it is suspended."""
        if self._peeker:
            self._peeker.follow(frame)
        self._awaiting, self._awaits = frame, True
        self._places.add_root(asyncio.BaseEventLoop._run_once.__code__)  # type: ignore[attr-defined]

    def stop(self) -> Tally:
        self.pause()
        tally, elapsed = self._tally, time.perf_counter() - self._began
        delay = waited_seconds() - self._delay
        self._ticker.end()
        self._gc.stop()
        if self._peeker and self._ticker.is_here:
            self.tick(is_last=True)
        if not self._lent:
            self._ticker.close()
        self._awaiting = self._peeker = None
        if self._weighed:
            tally.scale(tally.seconds / self._weighed)
            tally.queued_seconds = delay * tally.seconds / elapsed
        if self._patterns.total_seconds >= MIN_SECONDS:
            from perfnb.collect.lines.patterns.finding import find_patterns

            tally.patterns = find_patterns(self._patterns, tally.seconds, tally.queued_seconds)
        if self._meter:
            self._meter.stop(tally)
        return tally

    def interval(self) -> float:
        """The time between ticks. A tick holds the GIL for about a millisecond; a peek does not take it."""
        if not self._peeker:
            return INTERVAL
        if self._had_workers or self._awaits:
            pace = _WITH_WORKERS if self._workers else _AFTER_WORKERS
        else:
            pace = _IN_A_WATCHED_CELL if self._lent else _IN_A_CHECK
        return max(pace.least, min(pace.share * (self._last - self._began), pace.most))

    def tick(self, *, is_last: bool = False) -> None:
        now, cpu = time.perf_counter(), time.process_time() - self.cpu_seconds
        asked = self.interval()
        elapsed, used, collected = now - self._last, max(0.0, cpu - self._last_cpu), self._gc.take()
        self._last, self._last_cpu = now, cpu
        peeks = _without_tick(self._peeker.take(), self._tick_seconds) if self._peeker else []
        if is_last and not peeks:
            return
        while self._expected:
            self._places.meet(*self._expected.pop())
        is_on = self._resumed is not None
        own, workers = self._positions(is_late=not self._peeker and was_held(used)) if is_on else (None, [])
        earlier, self._workers = self._workers, workers
        self._had_workers |= bool(workers)
        if is_on or peeks:
            self._patterns.add(self._tops() if is_on else [], [] if workers else peeks, elapsed, collected)
        if self._peeker:
            samples = self._peeked(peeks, own, used)
        else:
            samples = [_Sample(own, guessed(elapsed, used, asked))] if is_on else []
        # Workers that trade the GIL can keep a tick waiting until they have ended.
        if sharing := workers or (earlier if samples else []):
            spent = guessed(elapsed, used, asked)
            samples = _shared(samples, sharing, spent, throughout=bool(workers and earlier))
        self._add(samples, min(1.0, collected / elapsed) if collected else 0.0)
        if self._meter and not is_last:
            self._meter.tick()
        self._tick_seconds = time.perf_counter() - now

    def _positions(self, *, is_late: bool) -> tuple[Position | None, list[Position]]:
        """The positions of the starting thread, and of the threads that work for it."""
        frames = other_frames()
        last = frames.pop(self._own, None)
        own = holder(self._places, last) if last and is_late else self._places.of_frame(last)
        own = own or self._places.of_frame(self._awaiting)
        others = (top for ident, top in frames.items() if ident not in self._bystanders)
        return own, [position for top in others if (position := self._places.of_frame(top))]

    def _tops(self) -> list[FrameType]:
        frames = other_frames().items()
        return [top for ident, top in frames if ident == self._own or ident not in self._bystanders]

    def _peeked(self, peeks: list[Peek], own: Position | None, used: float) -> list[_Sample]:
        """Turn peeks into samples.

        If the thread waits while the process uses CPU, a library's threads are working.
        """
        spare = max(0.0, self._spare_cpu + used - sum(peek.cpu_seconds for peek in peeks))
        samples = []
        for peek in peeks:
            position, in_call, is_whole = self._instructions.meaning(peek.instructions)
            if position is None:
                position = self._awaited_at(peek) if is_whole else own
            ran = min(peek.cpu_seconds, peek.seconds)
            native = ran if in_call or (peek.looks > 1 and 2 * peek.stuck_seconds > ran) else 0.0
            helped = min(spare, peek.seconds - ran)
            spare -= helped
            spent = Spent(ran - native, native + helped, peek.seconds - ran - helped)
            samples.append(_Sample(position, spent, peek.looks))
        self._spare_cpu = min(spare, _CLOCK_LAG)
        return samples

    def _awaited_at(self, peek: Peek) -> Position | None:
        latest = self._places.of_frame(self._awaiting)  # which also makes its code known
        return self._instructions.meaning(peek.awaiting).position or latest

    def _add(self, samples: list[_Sample], collecting: float) -> None:
        """Add samples to the tally.

        ``collecting`` is the share of their time spent in the garbage collector.
        """
        for position, spent, looks in samples:
            seconds = sum(spent)
            self._weighed += seconds
            if position:
                parts = spent.times(1 - collecting)._replace(gc=seconds * collecting) if collecting else spent
                self._tally.add(position, parts, looks)
                self._tally.samples += looks


def _without_tick(peeks: list[Peek], tick_seconds: float) -> list[Peek]:
    """Take off the time for which the last tick kept a running thread waiting. The first peeks found that."""
    if seconds := sum(peek.seconds for peek in peeks):
        left = tick_seconds * min(1.0, sum(peek.cpu_seconds for peek in peeks) / seconds)
        for index, peek in enumerate(peeks[:2]):
            waited = min(left, max(0.0, peek.seconds - peek.cpu_seconds))
            peeks[index], left = peek._replace(seconds=peek.seconds - waited), left - waited
    return peeks


def _shared(
    samples: list[_Sample], workers: list[Position], spent: Spent, *, throughout: bool
) -> list[_Sample]:
    """Divide the time among threads that run at once. One that only waits for the others gets none.

    Workers that did not run ``throughout`` get only the time for which the starting thread waited.
    """
    seconds = sum(sum(each.spent) for each in samples) or sum(spent)
    working = [each for each in samples if each.position and not each.position.is_parked]
    busy = [each for each in workers if not each.is_parked]
    if not busy:
        return samples
    share = 1 / (len(busy) + 1) if throughout else 1
    kept = [each._replace(spent=each.spent.times(share)) for each in working]
    left = max(0.0, seconds - sum(sum(each.spent) for each in kept))
    return [*kept, *(_Sample(position, spent.times(left / len(busy) / sum(spent))) for position in busy)]
