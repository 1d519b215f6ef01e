"""Rerunning variants in confined copies of this process, so that no mistake can reach the kernel."""

from __future__ import annotations

import asyncio
import sys
from collections.abc import Awaitable, Callable, Collection, Sequence
from contextlib import suppress
from functools import partial
from importlib import import_module
from itertools import count
from typing import Any, NamedTuple, Protocol

from perfnb.collect.lines.tally import Tally
from perfnb.collect.stacks.pyspy import SamplingFailed
from perfnb.forking.confinement import confine
from perfnb.forking.copy import CopyFailed, ForkedCopy
from perfnb.forking.heap import imitate, read_heap
from perfnb.forking.pages import prefault, rejoin_huge_pages, touched_pages
from perfnb.forking.threads import called_absent_threads
from perfnb.model.exceptions import described
from perfnb.model.measurement import Memory
from perfnb.model.reasons import Kind, Reason
from perfnb.model.stacks import Profile
from perfnb.render.reasons import explain
from perfnb.timing import cold_start
from perfnb.timing.driving import finish
from perfnb.timing.instruments import Instruments
from perfnb.timing.local_runner import LocalRunner
from perfnb.timing.observe import CodeRaised
from perfnb.timing.peak_memory import measure_peak
from perfnb.timing.runner import ColdRun, RerunAbandoned, Timing, WarmTrace

# A copy may take this many times as long as its runs should, and this much more. Tracing is slow.
_SLOWDOWN, _GRACE_SECONDS = 100, 20.0
_HEAP_MATTERS_SECONDS = 0.25
_HUGE_PAGES_MATTER_SECONDS = 0.0001  # a shorter run cannot go through megabytes
_IMPORT_SECONDS = 120.0
_REPEAT_SECONDS = 1.0
_WARM_UP_SECONDS, _WARM_UP_RUNS = 0.003, 2


class Request(NamedTuple):
    """A call of one of a ``LocalRunner``'s methods."""

    variant: int
    method: str
    arguments: tuple[Any, ...] = ()


class Copies(Protocol):
    def call(self, request: Request, seconds: float) -> Any:
        """Make a request of the copy, and return its result. Raises ``CopyFailed``."""

    def close(self) -> None: ...


class ForkedRunner:
    """A ``Runner`` whose runs happen in a copy."""

    def __init__(self, variant: int, local: LocalRunner, copies: Copies, instruments: Instruments) -> None:
        self.estimate = local.estimate
        self._first_seconds = local.first.run.seconds if local.first else local.estimate
        self._variant, self._copies, self._shield = variant, copies, instruments.shield
        self._awaits, self._may_have_new_pool = local.awaits, bool(local.imported)

    async def time(self, runs: int) -> Timing:
        timing: Timing = self._call("time", runs, seconds=runs * self.estimate)
        if self._awaits:  # an awaiting cell hears of an interrupt only through its event loop
            await self._shield.exposed(partial(asyncio.sleep, 0))
        return timing

    async def vet(self) -> None:
        """Do nothing: no run in a copy can have a lasting effect."""

    async def trace(self) -> WarmTrace:
        traced: WarmTrace = self._call("trace")
        if self._may_have_new_pool and called_absent_threads(traced.observation.run.syscalls):
            raise RerunAbandoned(Reason(Kind.USED_THREADS))
        self.estimate = traced.observation.untraced_seconds
        return traced

    async def peak_memory(self) -> Memory:
        async def metered(traces_allocations: bool) -> Any:
            return self._call("metered_run", traces_allocations)

        return await measure_peak(metered)

    async def time_cold(self) -> ColdRun | None:
        with suppress(RerunAbandoned):  # filling a cache again may need a file that a copy cannot write
            cold: ColdRun | None = self._call("time_cold", seconds=self._first_seconds)
            return cold
        return None

    async def sample_lines(self, seconds: float) -> Tally | None:
        with suppress(RerunAbandoned):  # it costs only the lines
            tally: Tally = self._call("sample_lines", seconds)
            return tally
        return None

    async def profile(self, seconds: float, shares_core: bool) -> Profile | str:
        try:
            profile: Profile | str = self._call("profile", seconds, shares_core)
        except RerunAbandoned as abandoned:  # it costs only the flamegraph
            return explain(abandoned.reason)
        return profile

    def _call(self, method: str, *arguments: object, seconds: float | None = None) -> Any:
        """Call a method in the copy.

        ``seconds`` is the time that it should take, if not that of one rerun.
        """
        request, seconds = (
            Request(self._variant, method, arguments),
            allowed_seconds(seconds or self.estimate),
        )
        try:
            return self._shield.call_blocking(partial(self._copies.call, request, seconds))
        except CopyFailed as failure:
            raise RerunAbandoned(failure.reason) from None


class OneCopy:
    """All reruns in one copy of the process as it is now, with the sandbox's resets between them."""

    def __init__(
        self,
        runners: Sequence[LocalRunner],
        instruments: Instruments,
        modules: Collection[str],
        trial: Callable[[], Awaitable[bool]],
    ) -> None:
        """``modules`` are imported once the copy is confined. ``try_out`` awaits ``trial`` in it."""
        self._serve = partial(
            _Server(runners, instruments, repeats=True).answer, modules=modules, trial=trial
        )
        self._copy = ForkedCopy(self._serve)

    def try_out(self, seconds: float) -> bool:
        return bool(self._copy.call(Request(0, "trial"), seconds))

    def call(self, request: Request, seconds: float) -> Any:
        if request.method != "profile":
            return self._copy.call(request, seconds)
        with ForkedCopy(self._serve) as copy:  # one that is confined already could not start py-spy
            return copy.call(request, seconds)

    def close(self) -> None:
        self._copy.close()


class FreshCopies:
    """Each rerun in a new copy of the process as it is now. A template keeps that state meanwhile."""

    def __init__(self, runners: Sequence[LocalRunner], instruments: Instruments) -> None:
        self._server = _Server(runners, instruments, repeats=False)
        self._pages: dict[int, bytes] = {}
        """In the template: by variant, the pages that a run touches."""
        self._unrepeatable: set[int] = set()
        """In the template: the variants whose second run in one copy fails."""
        self._repeat_ratios: list[list[float]] = [[] for _ in runners]
        self._sample_numbers = [count() for _ in runners]
        self._template = ForkedCopy(self._in_template)

    def preload(self, modules: Collection[str]) -> None:
        """Import what the real runs imported, so that the reruns do not each pay for it."""
        self._template.call((Request(0, "import", (modules,)), 0.0), watch=False)

    def call(self, request: Request, seconds: float) -> Any:
        if request.method != "time":
            return self._template.call((request, seconds), watch=False)
        repeats = cold_start.is_repeated(next(self._sample_numbers[request.variant]))
        timing, ratio = self._template.call((request._replace(arguments=(repeats,)), seconds), watch=False)
        if repeats:
            self._repeat_ratios[request.variant].append(ratio)
        return timing

    def warm_factors(self) -> list[float]:
        return cold_start.warm_factors(self._repeat_ratios)

    def close(self) -> None:
        self._template.close()

    def _in_template(self, message: tuple[Request, float]) -> Any:
        request, seconds = message
        if request.method == "import":
            return self._import(*request.arguments)
        if request.method != "time":
            with ForkedCopy(self._run_once) as copy:
                return copy.call(request, seconds)
        if request.variant not in self._pages:
            self._pages[request.variant] = self._warm_up(request, seconds)
        with ForkedCopy(self._run_once) as copy:
            timing = copy.call(request, seconds)
            (repeats,) = request.arguments
            if not (repeats and cold_start.is_affected(timing)):
                return timing, 1.0
            return timing, cold_start.repeat_ratio(timing, self._repeat(copy, request.variant))

    def _import(self, modules: Collection[str]) -> None:
        """Import modules in the unconfined template, once a confined copy has shown that to be safe."""
        self._server.enter()
        if missing := [name for name in modules if name not in sys.modules]:
            with ForkedCopy(_import_confined) as rehearsal:
                rehearsal.call(missing, _IMPORT_SECONDS)
            _import_all(missing)

    def _repeat(self, copy: ForkedCopy, variant: int) -> Timing | None:
        """Run it again from where it left off, which may raise or never end."""
        if variant not in self._unrepeatable:
            try:
                timing: Timing = copy.call(Request(variant, "repeat"), _REPEAT_SECONDS)
                return timing
            except CopyFailed:
                self._unrepeatable.add(variant)
        return None

    def _warm_up(self, request: Request, seconds: float) -> bytes:
        """Warm the template's heap.

        One run shows which blocks malloc keeps, and a second how much room they leave.
        """
        for last in (False, False, True):
            with ForkedCopy(self._run_once) as copy:
                timing, pages, heap = copy.call(request, seconds)
            if last or not heap or timing.seconds > _HEAP_MATTERS_SECONDS:
                break
            imitate(heap)
        return bytes(pages)

    def _run_once(self, request: Request) -> Any:
        one_run = request._replace(method="time", arguments=(1,))
        if request.method == "profile":
            return self._server.answer(request._replace(arguments=(0.0, *request.arguments[1:])))
        if request.method == "repeat":
            return cold_start.warmed_up(partial(self._server.answer, one_run))
        if request.method != "time":
            return self._server.answer(request)
        # A first run copies each page that it writes. That is the fork's cost, so it is paid off the clock.
        if pages := self._pages.get(request.variant):
            prefault(pages)
        timing = self._server.answer(one_run)
        return (timing, touched_pages(), read_heap()) if pages is None else timing


class _Server:
    """What a copy does with a request."""

    def __init__(self, runners: Sequence[LocalRunner], instruments: Instruments, *, repeats: bool) -> None:
        self._runners, self._instruments, self._repeats = runners, instruments, repeats
        self._awaits = any(runner.awaits for runner in runners)
        self._is_entered = False
        self._timed: set[int] = set()

    def enter(self) -> None:
        self._instruments.enter_copy()

    def answer(
        self,
        request: Request,
        modules: Collection[str] = (),
        trial: Callable[[], Awaitable[bool]] | None = None,
    ) -> Any:
        instruments = self._instruments
        if not self._is_entered:
            self._is_entered = True
            self.enter()
            instruments.before_run = partial(_import_confined, list(modules))
            if request.method in ("trial", "trace"):
                instruments.open_tracer()
        elif request.method != "trace":
            instruments.close_tracer(before_timing=True)
        try:
            return finish(self._run(request, trial), awaits=self._awaits)
        except CodeRaised as raised:
            error = raised.error
            raise CopyFailed(Reason(Kind.RERUN_RAISED, detail=described(error))) from None
        except SamplingFailed as error:
            return str(error)

    async def _run(self, request: Request, trial: Callable[[], Awaitable[bool]] | None) -> Any:
        if trial and request.method == "trial":
            return await trial()
        runner = self._runners[request.variant]
        if not self._repeats:
            await runner.prepare_only_run()
        elif request.method == "time" and runner.estimate < _WARM_UP_SECONDS:
            await runner.time(_WARM_UP_RUNS)  # it may have woken on another core, with other caches
        answer = await getattr(runner, request.method)(*request.arguments)
        if self._repeats and request.method == "time" and request.variant not in self._timed:
            self._timed.add(request.variant)
            if runner.estimate > _HUGE_PAGES_MATTER_SECONDS:
                rejoin_huge_pages()
        return answer


def _import_confined(modules: list[str]) -> None:
    """Import the listed modules, and empty the list so that a second call is free."""
    confine()
    _import_all(modules)
    modules.clear()


def _import_all(modules: Collection[str]) -> None:
    for name in modules:
        with suppress(Exception):  # the run that needs it will say so
            import_module(name)


def allowed_seconds(expected: float) -> float:
    """The time after which a copy counts as stuck, although it is busy."""
    return _GRACE_SECONDS + _SLOWDOWN * expected
