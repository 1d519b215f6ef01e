"""One attachment of CUPTI to this process: subscribe, enable, flush, read, and leave."""

import ctypes
import re
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from ctypes import byref, c_char_p, c_size_t, c_uint32, c_uint64, c_void_p
from types import CodeType
from typing import NamedTuple

from perfnb import adapters
from perfnb.collect.gpu.cuda import records
from perfnb.collect.gpu.cuda.driver import CudaError, Driver
from perfnb.collect.gpu.cuda.lookup import find_cupti
from perfnb.collect.gpu.cuda.native import LineLog, load_callbacks
from perfnb.collect.gpu.cuda.records import Records

_FORCED = 1
_NO_MORE_RECORDS = 12
_ANOTHER_SUBSCRIBER = 39
_DOMAINS = {records.DRIVER: 1, records.RUNTIME: 2}
_SAFE_TO_FINALIZE = 24  # the API version of CUDA 12.6; before it, finalising crashed with CUDA graphs
_CALIBRATION_SECONDS, _READINGS, _SAME_RATE = 0.002, 5, 0.01


class RawBuffer(NamedTuple):
    data: bytes
    offsets: list[int]
    """The offset at which each record starts."""


class Capture(NamedTuple):
    records: Records
    lines: dict[int, int]
    """The cell's line for each call, by correlation id."""
    dropped: int
    raw: list[RawBuffer]
    overflowed: bool = False
    """Whether records were discarded for lack of room."""
    shared: bool = False
    """Whether another profiler had been recording."""


class Cupti:
    """An attachment to CUPTI. The constructor raises :class:`CudaError`, with the cause and the remedy."""

    def __init__(
        self, driver: Driver, cell: Sequence[CodeType] = (), kinds: Sequence[int] = records.KINDS
    ) -> None:
        # PyTorch's does not subscribe, so CUPTI would not refuse us.
        if busy := next((each.package for each in adapters.loaded() if each.is_profiling()), None):
            raise CudaError(f"{busy}'s profiler is recording, and holds CUPTI; stop it first")
        callbacks = load_callbacks()
        if isinstance(callbacks, str):
            raise CudaError(callbacks)
        library = find_cupti(driver.version)
        if isinstance(library, str):
            raise CudaError(library)
        self._driver, self._library, self._callbacks = driver, library, callbacks
        self._lines = LineLog(callbacks, cell)
        self._subscriber, self._recording = c_void_p(), ExitStack()
        self.version = 0
        self.tick_ns = 1.0
        """The nanoseconds in a unit of the records' times. torch.profiler leaves the CPU's ticks in place."""
        # First, so that nothing is touched while another tool is using CUPTI.
        self._subscribe()
        try:
            self._enable(kinds)
        except BaseException:
            self.detach()
            raise

    @property
    def can_finalize(self) -> bool:
        return self.version >= _SAFE_TO_FINALIZE

    def _subscribe(self) -> None:
        self._call("cuptiSubscribe", byref(self._subscriber), self._callbacks.api_called, None)

    def _enable(self, kinds: Sequence[int]) -> None:
        callbacks, version = self._callbacks, c_uint32()
        self._call("cuptiGetVersion", byref(version))
        self.version = version.value
        self._call("cuptiActivityRegisterCallbacks", callbacks.buffer_requested, callbacks.buffer_completed)
        # Whatever an earlier attachment left is not this run's.
        self._library.cuptiActivityGetNumDroppedRecords(None, 0, byref(c_size_t()))
        callbacks.discard_buffers()
        self.tick_ns = self._measure_tick()
        self._recording.callback(self._lines.stop)
        if self._lines.start():
            for domain in _DOMAINS.values():
                self._call("cuptiEnableDomain", 1, self._subscriber, domain)
        for kind in kinds:
            self._call("cuptiActivityEnable", kind)
            self._recording.callback(self._library.cuptiActivityDisable, kind)

    def now(self) -> int:
        """Read the clock that the records use.

        Which one that is depends on the platform, and on other profilers.
        """
        stamp = c_uint64()
        self._library.cuptiGetTimestamp(byref(stamp))
        return stamp.value

    def _measure_tick(self) -> float:
        first_ns, first_tick = self._both_clocks()
        time.sleep(_CALIBRATION_SECONDS)
        last_ns, last_tick = self._both_clocks()
        if last_tick <= first_tick:
            raise CudaError("CUPTI's clock does not advance; restart the kernel without other profilers")
        tick_ns = (last_ns - first_ns) / (last_tick - first_tick)
        return 1.0 if abs(tick_ns - 1) < _SAME_RATE else tick_ns

    def _both_clocks(self) -> tuple[int, int]:
        """The host's nanoseconds and ``now`` at one moment: the least disturbed of a few readings."""
        readings = [(time.perf_counter_ns(), self.now(), time.perf_counter_ns()) for _ in range(_READINGS)]
        before, tick, after = min(readings, key=lambda reading: reading[2] - reading[0])
        return (before + after) // 2, tick

    def collect(self, *, keep_raw: bool = False) -> Capture:
        """Stop recording and read all. Wait for the devices first: flushing does not."""
        lines = self._lines.stop()
        self._recording.close()
        return self.read(keep_raw=keep_raw)._replace(lines=lines)

    def read(self, *, keep_raw: bool = False) -> Capture:
        """The records since the last reading, without their lines. Recording goes on."""
        self._call("cuptiActivityFlushAll", _FORCED)
        found, raw = Records(self.api_name), []
        for address, size in self._callbacks.full_buffers():
            buffer = RawBuffer(ctypes.string_at(address, size), self._offsets(address, size))
            for offset in buffer.offsets:
                found.add(buffer.data, offset)
            if keep_raw:
                raw.append(buffer)
        return Capture(found, {}, self._dropped(), raw, *map(bool, self._callbacks.losses()))

    @contextmanager
    def also_recording(self, kind: int) -> Iterator[None]:
        self._call("cuptiActivityEnable", kind)
        try:
            yield
        finally:
            self._library.cuptiActivityDisable(kind)

    def unsubscribe(self) -> None:
        """Let another profiler start. Recording goes on until one does."""
        subscriber, self._subscriber = self._subscriber, c_void_p()
        if subscriber:
            self._library.cuptiUnsubscribe(subscriber)

    def detach(self, *, finalize: bool = True) -> bool:
        """Detach, and return whether CUPTI has left the process. Otherwise it stays loaded, but idle."""
        self._recording.close()
        self._library.cuptiActivityFlushAll(_FORCED)  # so that CUPTI keeps none of our buffers
        has_left = finalize and self.can_finalize and self._finalize()
        self.unsubscribe()
        self._callbacks.discard_buffers()
        return has_left

    def _finalize(self) -> bool:
        """Finalise CUPTI from inside a CUDA call, since another thread may be submitting work."""
        if not self._driver.device_count():  # no thread can, and no call would reach the callback
            self.unsubscribe()
            self._library.cuptiFinalize()
            return True
        try:
            with suppress(CudaError):
                self._callbacks.finalize_at_exit(self._library.cuptiFinalize)
                if not self._subscriber:
                    self._subscribe()
                self._call("cuptiEnableDomain", 1, self._subscriber, _DOMAINS[records.DRIVER])
                self._driver.handle("cuCtxGetCurrent")
        finally:
            is_still_due = self._callbacks.finalize_at_exit(None)
        if not is_still_due:
            self._subscriber = c_void_p()  # it has gone with the rest
        return not is_still_due

    def api_name(self, kind: int, function: int) -> str:
        """An API function's name without suffixes such as ``_ptsz_v7000``."""
        name = c_char_p()
        self._library.cuptiGetCallbackName(_DOMAINS[kind], function, byref(name))
        return re.sub(r"(_v\d+|_ptsz|_ptds)+$", "", (name.value or b"").decode())

    def _offsets(self, address: int, size: int) -> list[int]:
        """Ask CUPTI where a buffer's records start.

        Only it knows their sizes, which grow with each release.
        """
        offsets, record = [], c_void_p()
        step, arguments = self._library.cuptiActivityGetNextRecord, (c_void_p(address), c_size_t(size))
        while size and (status := step(*arguments, byref(record))) != _NO_MORE_RECORDS:
            self._check("cuptiActivityGetNextRecord", status)
            offsets.append((record.value or 0) - address)
        return offsets

    def _dropped(self) -> int:
        count = c_size_t()
        self._call("cuptiActivityGetNumDroppedRecords", None, 0, byref(count))  # which resets it
        return count.value

    def _call(self, function: str, *arguments: object) -> None:
        self._check(function, getattr(self._library, function)(*arguments))

    def _check(self, function: str, status: int) -> None:
        if status == _ANOTHER_SUBSCRIBER:
            raise CudaError(
                "another profiler holds CUPTI (error 39), such as Nsight, torch.profiler or an enclosing "
                "perfnb run; restart the kernel without it"
            )
        if status:
            name = c_char_p()
            self._library.cuptiGetResultString(status, byref(name))
            raise CudaError(
                f"{function} failed with {(name.value or b'an error').decode()} ({status}); "
                "check that this CUPTI release supports the GPU and its driver"
            )
