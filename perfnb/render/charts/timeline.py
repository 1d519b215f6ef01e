"""The GPU's timeline: copies against kernels."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

from matplotlib.figure import FigureBase

from perfnb.model.check import Check
from perfnb.model.gpu import GpuEvent
from perfnb.render.charts.axes import name_rows, scale
from perfnb.render.charts.canvas import Chart, label
from perfnb.render.palette import BLUE, GREEN, GREY, ORANGE, PINK

Span = tuple[float, float]

_LANES = {"uploads": ORANGE, "kernels": BLUE, "readbacks": PINK, "other copies": GREEN, "host waits": GREY}
_MAX_VARIANTS, _MAX_STREAM_LANES, _COLUMNS = 4, 12, 900


def gpu(check: Check, variant: str | None) -> Chart | str:
    """The chart, or the reason that there is none."""
    measurement = check.measurement
    traces = [
        (each.name, each.gpu) for each in measurement.variants if each.gpu and variant in (None, each.name)
    ]
    if not traces:
        return f"the GPU was not measured: {measurement.unmeasured.get('gpu', 'nothing recorded it')}"
    active = [(name, trace) for name, trace in traces if trace.events]
    if not active:
        omitted = any(trace.omitted for _, trace in traces)
        return "this copy of the evidence holds none of the GPU events" if omitted else "it did no GPU work"
    shown = active[:_MAX_VARIANTS]
    timed = all(_is_timed(event) for _, trace in shown for event in trace.events if event.kind != "sync")
    timed = timed and all(any(map(_is_timed, trace.events)) for _, trace in shown)
    drawn = [(name, _lanes(trace.events, timed=timed)) for name, trace in shown]
    end = max(stop for _, lanes in drawn for spans in lanes.values() for _, stop in spans) or 1e-9

    def draw(figure: FigureBase) -> None:
        heights = [len(lanes) for _, lanes in drawn]
        column = figure.subplots(len(drawn), sharex=True, squeeze=False, height_ratios=heights)[:, 0]
        for axes, (name, lanes) in zip(column, drawn, strict=True):
            for row, ((kind, _), spans) in enumerate(lanes.items()):
                bars = [
                    (start, max(stop - start, end / _COLUMNS))
                    for start, stop in _merged(spans, end / _COLUMNS)
                ]
                axes.broken_barh(bars, (row - 0.35, 0.7), color=_LANES[kind], linewidth=0.8)
            name_rows(axes, [f"{kind}{place} ({len(spans):,})" for (kind, place), spans in lanes.items()], 44)
            axes.set_xlim(0, end * 1.01)
            if len(traces) > 1:
                axes.set_title(label(name, 60), fontsize=8.5, fontweight="normal", pad=3)
        scale(
            column[-1].xaxis,
            "time" if timed else "event, in order",
            "seconds" if timed else "count",
            0,
            end,
            ticks=8,
        )

    remarks = ["An event shorter than a pixel is drawn as one."]
    if not timed:
        remarks = ["Not every event has a time, so this shows their order and not their length."]
    remarks += (
        f"{name}: the first {len(trace.events):,} of {len(trace.events) + trace.omitted:,} events."
        for name, trace in shown
        if trace.omitted
    )
    remarks += [f"The first {len(shown)} of {len(active)} variants."] * (len(active) > len(shown))
    height = 0.8 + sum(0.3 + 0.26 * len(lanes) for _, lanes in drawn)
    return Chart("GPU timeline", draw, height, " ".join(remarks), wide=True)


def _is_timed(event: GpuEvent) -> bool:
    return event.start_ns is not None and event.end_ns is not None


def _kind(event: GpuEvent) -> str:
    if event.kind in ("kernel", "sync"):
        return "kernels" if event.kind == "kernel" else "host waits"
    return {"h2d": "uploads", "d2h": "readbacks"}.get(event.direction or "", "other copies")


def _lanes(events: Sequence[GpuEvent], *, timed: bool) -> dict[tuple[str, str], list[Span]]:
    """Sort events into lanes by kind of work, and by stream if there are few streams."""
    work = {(_kind(event), event.device, event.stream) for event in events if event.kind != "sync"}
    devices, streams = {device for _, device, _ in work}, {(device, stream) for _, device, stream in work}
    by_stream = len(streams) > 1 and len(work) <= _MAX_STREAM_LANES
    lanes: defaultdict[tuple[str, str], list[Span]] = defaultdict(list)
    for index, event in enumerate(events):
        place = f", GPU {event.device}" if len(devices) > 1 and event.device is not None else ""
        place += f", stream {event.stream}" if by_stream and event.stream is not None else ""
        key = _kind(event), "" if event.kind == "sync" else place
        if not timed:
            lanes[key].append((index, index + 0.85))
        elif event.start_ns is not None and event.end_ns is not None:
            lanes[key].append((event.start_ns / 1e9, event.end_ns / 1e9))
    return dict(sorted(lanes.items(), key=lambda item: (list(_LANES).index(item[0][0]), item[0][1])))


def _merged(spans: Iterable[Span], gap: float) -> list[Span]:
    """Join spans that nearly touch, so that there are no more bars than the chart has columns."""
    merged: list[Span] = []
    for start, stop in sorted(spans):
        if merged and start - merged[-1][1] < gap:
            merged[-1] = merged[-1][0], max(stop, merged[-1][1])
        else:
            merged.append((start, stop))
    return merged
