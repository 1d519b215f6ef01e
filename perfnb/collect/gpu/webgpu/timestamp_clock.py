"""Timing wgpu's compute passes with timestamp queries, which it adds to each pass as that begins."""

from collections.abc import Callable
from contextlib import ExitStack
from functools import wraps
from typing import Any

from perfnb.adapters import wgpu
from perfnb.collect.gpu.clocks import NoReading
from perfnb.state.patching import Method, shadow
from perfnb.state.webgpu import COPY_SRC, QUERY_RESOLVE

_FEATURE = "timestamp-query"
_QUERIES = 512  # in a set; each pass takes two
_OWN_QUERIES = "a compute pass sets its own timestamp_writes; remove them"
# Reading a query that was never written would block the device.
_NOT_SUBMITTED = "it encodes a compute pass that it does not submit"


class _Queries:
    """One query set, and how much of it is in use."""

    def __init__(self, device: Any) -> None:
        self.device, self.used = device, 0
        self.set = device.create_query_set(label="perfnb", type="timestamp", count=_QUERIES)

    def next_pair(self) -> dict[str, Any]:
        first, self.used = self.used, self.used + 2
        return {
            "query_set": self.set,
            "beginning_of_pass_write_index": first,
            "end_of_pass_write_index": first + 1,
        }

    def read(self) -> list[tuple[int, int]]:
        """Each pass's first and last tick."""
        device = self.device
        ticks = device.create_buffer(label="perfnb", size=8 * self.used, usage=QUERY_RESOLVE | COPY_SRC)
        encoder = device.create_command_encoder()
        encoder.resolve_query_set(self.set, 0, self.used, ticks, 0)
        device.queue.submit([encoder.finish()])
        words = memoryview(device.queue.read_buffer(ticks)).cast("B").cast("Q")
        return list(zip(words[::2], words[1::2], strict=True))


class TimestampClock:
    """A ``KernelClock``. Passes that overlap count once, and of several devices the slowest counts."""

    def __init__(self) -> None:
        self._undo = ExitStack()
        self._queries: dict[Any, list[_Queries]] = {}
        self._unsubmitted: set[int] = set()
        """The encoders and command buffers that hold a timed pass."""
        self._failure = ""

    def start(self, host_ns: int) -> None:
        api = wgpu.api()
        wrappers: tuple[tuple[type, str, Callable[[Method], Method]], ...] = (
            (api.GPUCommandEncoder, "begin_compute_pass", self._stamping),
            (api.GPUCommandEncoder, "finish", self._finishing),
            (api.GPUQueue, "submit", self._submitting),
        )
        for cls, name, wrap in wrappers:
            shadow(self._undo, cls, name, wrap)

    def stop(self) -> None:
        self._undo.close()

    def read(self) -> int:
        queries, failure = self._queries, self._failure or _NOT_SUBMITTED * bool(self._unsubmitted)
        self.discard()
        if failure or not queries:
            raise NoReading(failure or "it began no compute pass")
        return max(_nanoseconds(device, sets) for device, sets in queries.items())

    def discard(self) -> None:
        self._queries, self._unsubmitted, self._failure = {}, set(), ""

    def close(self) -> None:
        self.stop()
        self.discard()

    def _stamping(self, original: Method) -> Method:
        @wraps(original)
        def begin(encoder: Any, **options: Any) -> Any:
            device = wgpu.device_of(encoder)
            if options.get("timestamp_writes") is not None:
                self._failure = _OWN_QUERIES
            elif _FEATURE not in device.features:
                self._failure = _lacking(device)
            else:
                sets = self._queries.setdefault(device, [])
                if not sets or sets[-1].used == _QUERIES:
                    sets.append(_Queries(device))
                options["timestamp_writes"] = sets[-1].next_pair()
                self._unsubmitted.add(wgpu.uid(encoder))
                try:
                    return original(encoder, **options)
                except BaseException:
                    self._failure = _NOT_SUBMITTED
                    raise
            return original(encoder, **options)

        return begin

    def _finishing(self, original: Method) -> Method:
        @wraps(original)
        def finish(encoder: Any, **options: Any) -> Any:
            commands = original(encoder, **options)
            if wgpu.uid(encoder) in self._unsubmitted:
                self._unsubmitted ^= {wgpu.uid(encoder), wgpu.uid(commands)}
            return commands

        return finish

    def _submitting(self, original: Method) -> Method:
        @wraps(original)
        def submit(queue: Any, command_buffers: Any) -> Any:
            buffers = list(command_buffers)
            result = original(queue, buffers)
            self._unsubmitted.difference_update(map(wgpu.uid, buffers))
            return result

        return submit


def _lacking(device: Any) -> str:
    if _FEATURE not in device.adapter.features:
        return f"its adapter has no {_FEATURE} feature"
    return f"its device lacks the {_FEATURE} feature; request it with required_features=['{_FEATURE}']"


def _nanoseconds(device: Any, sets: list[_Queries]) -> int:
    passes = sorted(each for queries in sets for each in queries.read())
    ticks = reached = 0
    for begin, end in passes:
        ticks += max(0, end - max(begin, reached))
        reached = max(reached, end)
    total = round(ticks * wgpu.timestamp_period(device))
    # WebGPU lets a device reset its counter, and Metal writes 0 where it took no time.
    if total <= 0 or not all(0 < begin <= end for begin, end in passes):
        raise NoReading("the device gave no valid timestamps", may_pass=True)
    return total
