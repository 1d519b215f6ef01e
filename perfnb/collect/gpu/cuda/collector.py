"""The CUDA collector, as the rest of perfnb sees it: CUPTI where it works, else the hooks alone."""

import os
import time
from collections.abc import Callable, Iterable
from contextlib import ExitStack
from types import CodeType

from msgspec.structs import replace

from perfnb import adapters
from perfnb.collect.gpu.cuda.cupti import Capture, Cupti
from perfnb.collect.gpu.cuda.driver import Context, CudaError, Driver, load_driver
from perfnb.collect.gpu.cuda.events import CallIndex, allocated_peak, cupti_events, hook_events
from perfnb.collect.gpu.cuda.hooks import MAX_CALLS, CallHooks, HookedCall, thread_ids
from perfnb.collect.gpu.cuda.waiting import usable_contexts
from perfnb.model.gpu import GpuDevice, GpuTrace, apart
from perfnb.model.units import counted
from perfnb.state.patching import Method, shadow

_BEYOND_HOOKS = ("gpu.launches", "gpu.submissions", "gpu.kernel_time", "gpu.transfer_time")
_LEFT_ATTACHED = (
    "CUPTI before CUDA 12.6 cannot be detached safely, so later times in this process may be inflated; "
    "install a newer one"
)
_NOT_DETACHED = "CUPTI could not be detached, so later times in this process may be inflated"
_OVERFLOWED = "CUPTI's records overflowed their buffer; trace less work at once"
_SHARED = "another profiler was recording, and has lost records to perfnb; stop it first"
_TAKEN_OVER = "CUPTI did not deliver all records; do not start another profiler inside the cell"


def obstacle() -> str | None:
    """Why CUDA cannot be measured on this machine at all, if it cannot."""
    driver = load_driver()
    return driver if isinstance(driver, str) else None


class CudaCollector:
    """Traces one run. It never raises, and never initialises CUDA or creates a context."""

    def __init__(
        self, line_of: Callable[[], int | None], cell: Iterable[CodeType] = (), *, keep_raw: bool = False
    ) -> None:
        """``line_of`` gives the line of a hooked copy or wait.

        With ``cell``, every library's work gets lines.
        """
        self.capture: Capture | None = None
        """With ``keep_raw``, what CUPTI delivered."""
        self._line_of, self._cell, self._keep_raw = line_of, tuple(cell), keep_raw
        self._pid = os.getpid()  # a child that the cell forks may return through here
        self._undo = ExitStack()
        self._driver: Driver | str = "the CUDA collector was not started"
        self._cupti: Cupti | str = "CUPTI was not attached"
        self._clock: Callable[[], int] = time.perf_counter_ns
        self._hooks: CallHooks | None = None
        self._hooked: set[adapters.Adapter] = set()
        self._pools: dict[adapters.Adapter, Callable[[], int | str]] = {}
        self._own_waits: list[HookedCall] = []
        self._taken_over = False
        self._notes: list[str] = []

    def start(self) -> None:
        try:
            self._driver = load_driver()
            if not isinstance(self._driver, str):  # without a driver, CUPTI can crash the process
                self._attach(self._driver)
        except Exception as error:
            self._give_up(error)

    def library_imported(self) -> None:
        """Hook each library's calls and follow its pool, as soon as it is ready for that."""
        if isinstance(self._driver, str):
            return
        try:
            for adapter in adapters.loaded():
                if adapter not in self._hooked and (calls := adapter.cuda_calls()):
                    self._hooks = self._hooks or CallHooks(self._line_of, self._clock)
                    self._hooks.install(calls, self._undo)
                    self._hooked.add(adapter)
                # A warm pool asks the driver for nothing, so CUPTI alone would see no memory.
                if adapter not in self._pools and (peak := adapter.watch_pool(self._undo)):
                    self._pools[adapter] = peak
        except Exception as error:
            self._give_up(error)

    def stop(self) -> GpuTrace | str:
        """Stop tracing and undo all patches. Returns the trace, or why there is none and the remedy."""
        driver, self._driver = self._driver, "the CUDA collector has stopped"
        try:
            with self._undo:
                if isinstance(driver, str):
                    return driver
                if os.getpid() != self._pid:
                    return "CUDA does not work in a forked child"
                trace = self._finish(driver)
        except Exception as error:
            return _failure(error)
        if isinstance(trace, str) or isinstance(self._cupti, str):
            return trace
        return replace(_in_nanoseconds(trace, self._cupti.tick_ns), notes=(*self._notes, *trace.notes))

    def _attach(self, driver: Driver) -> None:
        usable_contexts(driver)  # waits, so that earlier cells' kernels are not this run's time
        try:
            cupti = self._cupti = Cupti(driver, self._cell)
        except CudaError as error:
            self._cupti = str(error)
        else:
            self._undo.callback(self._detach, cupti)
            self._clock = cupti.now
            shadow(self._undo, driver, "wait", self._noting_waits)
        self.library_imported()
        self._began = self._clock()

    def _detach(self, cupti: Cupti) -> None:
        # Finalising would crash another profiler.
        if os.getpid() == self._pid and not cupti.detach(finalize=not self._taken_over):
            self._notes.append(_NOT_DETACHED if cupti.can_finalize else _LEFT_ATTACHED)

    def _noting_waits(self, wait: Method) -> Method:
        def noted(contexts: Iterable[Context]) -> None:
            start = self._clock()
            try:
                wait(contexts)
            finally:
                self._own_waits.append(HookedCall("perfnb", thread_ids(), start, self._clock(), None, None))

        return noted

    def _give_up(self, error: Exception) -> None:
        self._driver = _failure(error)
        self._undo.close()

    def _finish(self, driver: Driver) -> GpuTrace | str:
        contexts = driver.contexts()
        usable = usable_contexts(driver)
        run_ns = self._clock() - self._began
        capture = None if isinstance(self._cupti, str) else self._cupti.collect(keep_raw=self._keep_raw)
        if not driver.device_count():
            return "nothing in this process has started CUDA, or it found no GPU"
        used = {context.device for context in contexts}
        used.update(capture.records.device_of.values() if capture else ())
        devices = tuple(map(driver.describe, sorted(used)))
        if capture is None:
            return self._hooks_trace(devices, run_ns)
        self.capture = capture if self._keep_raw else None
        own = CallIndex(self._own_waits)
        # Our last wait must be among the records. If it is not, they went to someone else's buffers.
        last = CallIndex(self._own_waits[-1:])
        complete = not usable or any(map(last.around, reversed(capture.records.calls)))
        self._taken_over = capture.shared or not (complete or capture.dropped or capture.overflowed)
        gaps = [
            capture.dropped
            and f"CUPTI dropped {counted(capture.dropped, 'record')}; trace less work at once",
            capture.overflowed and _OVERFLOWED,
            capture.shared and _SHARED,
            self._taken_over and _TAKEN_OVER,
            len(usable) < len(contexts)
            and "a GPU kernel faulted and left its CUDA context unusable; restart the Python process "
            "or notebook kernel",
        ]
        return self._cupti_trace(capture, own, devices, run_ns, next((gap for gap in gaps if gap), None))

    def _cupti_trace(
        self, capture: Capture, own: CallIndex, devices: tuple[GpuDevice, ...], run_ns: int, gap: str | None
    ) -> GpuTrace:
        records, hooked = capture.records, CallIndex(self._hooks.calls if self._hooks else ())
        events, launches = apart(cupti_events(records, capture.lines, hooked, own, self._began))
        notes = []
        if untimed := sum(event.start_ns is None for event in events):
            notes.append(f"CUPTI gave no valid time for {counted(untimed, 'event')}")
        peak, blind = _largest([allocated_peak(records), *(peak() for peak in self._pools.values())])
        return GpuTrace(
            "CUPTI",
            events,
            devices,
            run_ns=run_ns,
            submissions=len({work.correlation for work in records.work}),
            peak_bytes=peak,
            blind=blind,
            gap=gap,
            notes=tuple(notes),
            launches=launches,
        )

    def _hooks_trace(self, devices: tuple[GpuDevice, ...], run_ns: int) -> GpuTrace | str:
        cause = str(self._cupti)
        if self._hooks is None:
            return cause
        peak, blind = _largest([peak() for adapter, peak in self._pools.items() if adapter in self._hooked])
        scope = f"the first {MAX_CALLS:,} of " if self._hooks.overflowed else ""
        return GpuTrace(
            "CuPy hooks",
            hook_events(self._hooks.calls, self._began),
            devices,
            run_ns=run_ns,
            peak_bytes=peak,
            blind=blind | dict.fromkeys(_BEYOND_HOOKS, f"the CuPy hooks cannot see it, and {cause}"),
            gap=f"only {scope}CuPy's own copies and waits were seen, since {cause}",
        )


def _in_nanoseconds(trace: GpuTrace, tick_ns: float) -> GpuTrace:
    def scaled(ticks: int | None) -> int | None:
        return ticks and round(ticks * tick_ns)

    if tick_ns == 1:
        return trace
    events = (
        replace(each, start_ns=scaled(each.start_ns), end_ns=scaled(each.end_ns)) for each in trace.events
    )
    return replace(trace, events=tuple(events), run_ns=scaled(trace.run_ns))


def _largest(peaks: list[int | str]) -> tuple[int | None, dict[str, str]]:
    """The trace's peak, and its entry in ``blind`` if a pool gave a reason in place of a figure."""
    if reasons := [peak for peak in peaks if isinstance(peak, str)]:
        return None, {"gpu.memory": reasons[0]}
    return max(map(int, peaks), default=0), {}


def _failure(error: Exception) -> str:
    cause = str(error) if isinstance(error, CudaError) else f"{type(error).__name__}: {error}"
    return f"the CUDA collector failed ({' '.join(cause.split())}); run perfnb doctor"
