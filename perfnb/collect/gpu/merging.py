"""One trace from the traces of several collectors."""

from collections.abc import Sequence

from msgspec.structs import replace

from perfnb.model.gpu import GpuDevice, GpuEvent, GpuTrace, apart, shaped


def merge(traces: Sequence[GpuTrace], unseen: str | None) -> GpuTrace:
    """Merge several collectors' traces. ``unseen`` says why some device that is in use has no trace."""
    # An idle software adapter must not invalidate the times of a real card.
    traces = [
        trace for trace in traces if trace.events or trace.submissions or trace.gap or trace.blind
    ] or traces
    events: list[GpuEvent] = []
    devices: list[GpuDevice] = []
    for trace in traces:
        shift = max((device.index + 1 for device in devices), default=0)
        devices += (replace(device, index=device.index + shift) for device in trace.devices)
        events += (
            shaped(e if not shift or e.device is None else replace(e, device=e.device + shift), launch)
            for e, launch in trace.with_launches()
        )
    if len(traces) > 1 and all(event.start_ns is not None for event in events):
        events.sort(key=lambda event: event.start_ns or 0)
    plain, launches = apart(events)
    return GpuTrace(
        collector=" and ".join(trace.collector for trace in traces),
        events=plain,
        launches=launches,
        new_uploads=tuple(start for trace in traces for start in trace.new_uploads),
        devices=tuple(devices),
        run_ns=max((trace.run_ns for trace in traces if trace.run_ns is not None), default=None),
        submissions=_total([trace.submissions for trace in traces]),
        peak_bytes=_total([trace.peak_bytes for trace in traces]),
        blind={metric: cause for trace in traces for metric, cause in trace.blind.items()},
        gap="; ".join(filter(None, (*(trace.gap for trace in traces), unseen))) or None,
        notes=tuple(note for trace in traces for note in trace.notes),
    )


def _total(parts: list[int | None]) -> int | None:
    known = [part for part in parts if part is not None]
    return sum(known) if len(known) == len(parts) else None
