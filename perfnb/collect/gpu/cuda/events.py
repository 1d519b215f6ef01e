"""Turning CUPTI's records and the hooks' calls into events."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import accumulate

from perfnb.collect.gpu.cuda.hooks import HookedCall
from perfnb.collect.gpu.cuda.records import ApiCall, Records, Work
from perfnb.model.gpu import GpuEvent, shaped

# By name, since CUPTI's own synchronisation records also cover queries and waits between streams.
_BLOCKING = frozenset(
    {"cuCtxSynchronize", "cuStreamSynchronize", "cuEventSynchronize"}
    | {f"cuda{what}Synchronize" for what in ("Device", "Thread", "Stream", "Event")}
)


class CallIndex:
    """Finds the hooked call inside which a thread made a CUDA call."""

    def __init__(self, calls: Iterable[HookedCall]) -> None:
        self._calls: dict[int, list[HookedCall]] = defaultdict(list)
        for call in sorted(calls, key=lambda call: (call.start, -call.end)):
            for thread in call.threads:
                outermost = self._calls[thread]
                if not outermost or call.end > outermost[-1].end:
                    outermost.append(call)

    def around(self, call: ApiCall) -> HookedCall | None:
        calls = self._calls.get(call.thread, ())
        index = bisect_right(calls, call.start, key=lambda hooked: hooked.start) - 1
        return calls[index] if index >= 0 and call.end <= calls[index].end else None


def cupti_events(
    records: Records, lines: dict[int, int], hooked: CallIndex, own_waits: CallIndex, began: int
) -> tuple[GpuEvent, ...]:
    """Events in order of their start, and then those that have none."""
    hooks = {call.correlation: hook for call in records.calls if (hook := hooked.around(call))}
    # A device's clock is only fitted to the host's, so it can put an event just before the run.
    origin = min([began, *(work.start for work in records.work if _is_timed(work))])

    def times(record: Work | ApiCall) -> tuple[int | None, int | None]:
        return (record.start - origin, record.end - origin) if _is_timed(record) else (None, None)

    def line(correlation: int) -> int | None:
        return lines.get(correlation) or (hooks[correlation].line if correlation in hooks else None)

    events = []
    for work in records.work:
        copy = hooks[work.correlation].copy if work.correlation in hooks else None
        if copy and (copy.direction, copy.bytes) != (work.direction, work.bytes):
            copy = None  # a helper step of that call, such as making a view contiguous
        event = GpuEvent(
            work.kind,
            work.name,
            "physical",
            *times(work),
            direction=work.direction,
            bytes=work.bytes,
            device=work.device,
            stream=work.stream,
            memory=work.memory,
            line=line(work.correlation),
            buffer=copy.buffer if copy else None,
            offset=copy.offset if copy else None,
        )
        events.append(shaped(event, work.launch))
    for call, correlations in _waits(records.calls):
        if not own_waits.around(call):
            known = (records.waited_on[c] for c in correlations if c in records.waited_on)
            context, stream = next(known, (-1, None))
            device, where = records.device_of.get(context), line(call.correlation)
            events.append(
                GpuEvent(
                    "sync", call.name, "physical", *times(call), device=device, stream=stream, line=where
                )
            )
    return tuple(sorted(events, key=lambda event: (event.start_ns is None, event.start_ns or 0)))


def _is_timed(record: Work | ApiCall) -> bool:
    return 0 < record.start <= record.end  # CUPTI writes 0 where it could not take a time


def _waits(calls: Sequence[ApiCall]) -> Iterator[tuple[ApiCall, list[int]]]:
    """Each call that blocked the host, with the correlation ids of it and of the driver call beneath it."""
    blocking = [call for call in calls if call.name in _BLOCKING]
    blocking.sort(key=lambda call: (call.thread, call.start, -call.end, not call.name.startswith("cuda")))
    outer: ApiCall | None = None
    correlations: list[int] = []
    for call in blocking:
        if outer and (call.correlation in correlations or _is_beneath(call, outer)):
            correlations.append(call.correlation)
            continue
        if outer:
            yield outer, correlations
        outer, correlations = call, [call.correlation]
    if outer:
        yield outer, correlations


def _is_beneath(call: ApiCall, outer: ApiCall) -> bool:
    layered = outer.name.startswith("cuda") and not call.name.startswith("cuda")
    return layered and call.thread == outer.thread and _is_timed(call) and call.end <= outer.end


def allocated_peak(records: Records) -> int:
    changes = sorted(records.allocations, key=lambda change: change[0])
    return max(accumulate((size for _, size in changes), initial=0))


def hook_events(calls: Iterable[HookedCall], began: int) -> tuple[GpuEvent, ...]:
    """Build events from hooked calls. Copies get no times, since the call's duration is not the copy's."""
    return tuple(
        GpuEvent(
            "copy",
            call.name,
            "physical",
            direction=call.copy.direction,
            bytes=call.copy.bytes,
            device=call.copy.device,
            line=call.line,
            buffer=call.copy.buffer,
            offset=call.copy.offset,
        )
        if call.copy
        else GpuEvent("sync", call.name, "physical", call.start - began, call.end - began, line=call.line)
        for call in sorted(calls, key=lambda call: call.start)
    )
