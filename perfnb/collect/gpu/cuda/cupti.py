"""One attachment of CUPTI to this process: subscribe, enable, flush, read, and leave."""

import ctypes
import re
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from ctypes import byref, c_char_p, c_size_t, c_uint32, c_uint64, c_void_p
from types import CodeType
from typing import NamedTuple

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


class RawBuffer(NamedTuple):
    data: bytes
    offsets: list[int]
    """Where each record starts."""


class Capture(NamedTuple):
    records: Records
    lines: dict[int, int]
    """By correlation id."""
    dropped: int
    raw: list[RawBuffer]


class Cupti:
    """The constructor attaches, or raises :class:`CudaError` with the cause and the remedy."""

    def __init__(
        self, driver: Driver, cell: Sequence[CodeType] = (), kinds: Sequence[int] = records.KINDS
    ) -> None:
        callbacks = load_callbacks()
        if isinstance(callbacks, str):
            raise CudaError(callbacks)
        library = find_cupti(driver.version)
        if isinstance(library, str):
            raise CudaError(library)
        self._library, self._callbacks = library, callbacks
        self._lines = LineLog(callbacks, cell)
        self._subscriber, self._recording = c_void_p(), ExitStack()
        self.version = 0
        # First, so that nothing is touched while another tool is using CUPTI.
        self._call("cuptiSubscribe", byref(self._subscriber), callbacks.api_called, None)
        try:
            self._enable(kinds)
        except BaseException:
            self.detach()
            raise

    @property
    def can_finalize(self) -> bool:
        return self.version >= _SAFE_TO_FINALIZE

    def _enable(self, kinds: Sequence[int]) -> None:
        callbacks, version = self._callbacks, c_uint32()
        self._call("cuptiGetVersion", byref(version))
        self.version = version.value
        self._call("cuptiActivityRegisterCallbacks", callbacks.buffer_requested, callbacks.buffer_completed)
        # Whatever an earlier attachment left is not this run's.
        self._library.cuptiActivityGetNumDroppedRecords(None, 0, byref(c_size_t()))
        callbacks.discard_buffers()
        self._recording.callback(self._lines.stop)
        if self._lines.start():
            for domain in _DOMAINS.values():
                self._call("cuptiEnableDomain", 1, self._subscriber, domain)
        for kind in kinds:
            self._call("cuptiActivityEnable", kind)
            self._recording.callback(self._library.cuptiActivityDisable, kind)

    def now(self) -> int:
        """The records' clock. Which one that is depends on the platform, and on other profilers."""
        stamp = c_uint64()
        self._library.cuptiGetTimestamp(byref(stamp))
        return stamp.value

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
        return Capture(found, {}, self._dropped(), raw)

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

    def detach(self, *, finalize: bool = True) -> None:
        self._recording.close()
        self._library.cuptiActivityFlushAll(_FORCED)  # so that CUPTI keeps none of our buffers
        self.unsubscribe()
        if finalize and self.can_finalize:
            self._library.cuptiFinalize()
        self._callbacks.discard_buffers()

    def api_name(self, kind: int, function: int) -> str:
        """Without its suffixes: ``cudaStreamSynchronize_ptsz_v7000`` is ``cudaStreamSynchronize``."""
        name = c_char_p()
        self._library.cuptiGetCallbackName(_DOMAINS[kind], function, byref(name))
        return re.sub(r"(_v\d+|_ptsz|_ptds)+$", "", (name.value or b"").decode())

    def _offsets(self, address: int, size: int) -> list[int]:
        """Only CUPTI knows its records' sizes, which grow from release to release."""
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
