"""Timing kernels with CUDA events.

Two events around a launch would also time the host, since an idle device passes the first one at once. So
perfnb launches a kernel that holds the device while the host queues a whole batch, which then runs back to
back. The hold ends by itself, so code that waits for the device cannot hang on it.
"""

import statistics
from contextlib import ExitStack, suppress
from ctypes import addressof, byref, c_float, c_uint64, c_void_p

from perfnb.collect.gpu.clocks import NoReading
from perfnb.collect.gpu.cuda.driver import Context, CudaError, Driver, load_driver
from perfnb.collect.gpu.cuda.waiting import usable_contexts

# The driver compiles PTX for whichever GPU it finds.
HOLD_PTX = b"""
.version 6.0
.target sm_50
.address_size 64
.visible .entry perfnb_hold(.param .u64 nanoseconds)
{
    .reg .b64 %length, %now, %end;
    .reg .pred %early;
    ld.param.u64 %length, [nanoseconds];
    mov.u64 %now, %globaltimer;
    add.u64 %end, %now, %length;
again:
    mov.u64 %now, %globaltimer;
    setp.lt.u64 %early, %now, %end;
    @%early bra again;
    ret;
}
"""
_CONTEXT_EVENTS = 12050  # the first driver in which an event can stand for all of a context's streams
_NO_TIMING = 2  # CU_EVENT_DISABLE_TIMING
_MIN_HOLD_NS, _MAX_HOLD_NS = 200_000, 50_000_000
_EMPTY_STRETCHES, _EMPTY_HOST_NS = 5, 500_000
_OVERTAKEN = (
    "the device started before the host had queued a whole run, so the code waits for the device, "
    "launches very many kernels, or does long work on the host"
)


class _ContextEvents:
    """The events of one context. Every method needs that context to be current."""

    def __init__(self, driver: Driver, context: Context) -> None:
        self.context, self._driver = context, driver
        self._handle = c_void_p(context.handle)
        self._undo = ExitStack()
        self._pairs: list[tuple[c_void_p, c_void_p]] = []
        self.used = 0
        self.empty_ns = 0.0
        """What a pair of events reads with nothing between them."""

    def open(self) -> None:
        module = self._driver.handle("cuModuleLoadData", HOLD_PTX)
        self._undo.callback(self._driver.call, "cuModuleUnload", module)
        self._hold = self._driver.handle("cuModuleGetFunction", module, b"perfnb_hold")
        self._joined = self._event(_NO_TIMING)

    def start(self, hold_ns: int) -> None:
        if self.used == len(self._pairs):
            self._pairs.append((self._event(), self._event()))
        call, begin, length = self._driver.call, self._pairs[self.used][0], c_uint64(hold_ns)
        call("cuLaunchKernel", self._hold, 1, 1, 1, 1, 1, 1, 0, None, (c_void_p * 1)(addressof(length)), None)
        call("cuEventRecord", begin, None)
        call("cuCtxWaitEvent", self._handle, begin)  # a non-blocking stream would not wait for the hold

    def stop(self) -> bool:
        """End the batch, and return whether the device was held until it had all been queued."""
        call, (begin, end) = self._driver.call, self._pairs[self.used]
        call("cuCtxRecordEvent", self._handle, self._joined)
        call("cuStreamWaitEvent", None, self._joined, 0)
        call("cuEventRecord", end, None)
        self.used += 1
        return not self._driver.has_passed(begin)

    def read(self) -> list[float]:
        pairs, elapsed, times = self._pairs[: self.used], c_float(), []
        self._driver.call("cuEventSynchronize", pairs[-1][1])
        for begin, end in pairs:
            self._driver.call(self._driver.elapsed_time, byref(elapsed), begin, end)
            times.append(elapsed.value * 1e6 - self.empty_ns)
        return times

    def close(self) -> None:
        self._undo.close()

    def _event(self, flags: int = 0) -> c_void_p:
        event = self._driver.handle("cuEventCreate", flags)
        self._undo.callback(self._driver.call, "cuEventDestroy_v2", event)
        return event


class EventClock:
    """A ``KernelClock`` for the contexts that exist at its first use. Of several, the slowest counts."""

    def __init__(self) -> None:
        self._contexts: list[_ContextEvents] = []
        self._failure: NoReading | None = None
        self._hold_ns = 0

    def start(self, host_ns: int) -> None:
        try:
            contexts = self._contexts or self._open()
            self._hold_ns = min(_MIN_HOLD_NS + 2 * host_ns, _MAX_HOLD_NS)
            for events in contexts:
                with self._driver.inside(events.context):
                    events.start(self._hold_ns)
        except CudaError as error:
            raise NoReading(str(error)) from None

    def stop(self) -> None:
        try:
            for events in self._contexts:
                with self._driver.inside(events.context):
                    if not events.stop():
                        can_grow = self._hold_ns < _MAX_HOLD_NS
                        self._failure = self._failure or NoReading(_OVERTAKEN, may_pass=can_grow)
        except CudaError as error:
            self._failure = NoReading(str(error))

    def read(self) -> int:
        total = round(sum(map(max, zip(*self._stretches(), strict=True))))
        if total <= 0:
            raise NoReading("no kernel ran between the events", may_pass=True)
        return total

    def discard(self) -> None:
        self._failure = None
        for events in self._contexts:
            events.used = 0

    def close(self) -> None:
        while self._contexts:
            events = self._contexts.pop()
            # A faulted context cannot free anything.
            with suppress(CudaError), self._driver.inside(events.context):
                self._driver.wait([events.context])
                events.close()

    def _stretches(self) -> list[list[float]]:
        """The nanoseconds of each batch, by context."""
        try:
            if self._failure:
                raise self._failure
            times = []
            for events in self._contexts:
                with self._driver.inside(events.context):
                    times.append(events.read())
            return times
        except CudaError as error:
            raise NoReading(str(error)) from None
        finally:
            self.discard()

    def _open(self) -> list[_ContextEvents]:
        driver = load_driver()
        if isinstance(driver, str):
            raise NoReading(driver)
        if driver.version < _CONTEXT_EVENTS:
            raise NoReading("events cannot cover every stream with a driver before CUDA 12.5; update it")
        self._driver = driver
        self._contexts = [_ContextEvents(driver, context) for context in usable_contexts(driver)]
        if not self._contexts:
            raise NoReading("this process has no usable CUDA context")
        try:
            self._calibrate()
        except BaseException:
            self.close()
            raise
        return self._contexts

    def _calibrate(self) -> None:
        for events in self._contexts:
            with self._driver.inside(events.context):
                events.open()
        for _ in range(_EMPTY_STRETCHES):
            self.start(_EMPTY_HOST_NS)
            self.stop()
        if self._failure and self._failure.may_pass:  # the median ignores an occasional stall of the host
            self._failure = None
        for events, times in zip(self._contexts, self._stretches(), strict=True):
            events.empty_ns = statistics.median(times)
