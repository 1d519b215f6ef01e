"""Each variant's rate against what its device can do at that many operations per byte."""

from perfnb.model.ceilings import Ceilings
from perfnb.model.check import Check, Figure
from perfnb.model.units import format_bytes, format_number, format_percent
from perfnb.render.panel import Curves, Panel, Point

_MAX_VARIANTS = 7
_ROOM, _ROOF_POINTS = 8, 48  # a curve of so many points is drawn without markers


def roofline_panel(check: Check) -> Panel | None:
    ceilings = check.measurement.ceilings
    points = {
        name: _point(flops, moved)
        for name, figures in check.figures.items()
        if (flops := figures.get("gflops"))
        and (moved := figures.get("gb_per_s"))
        and flops.value
        and moved.value
    }
    if not (ceilings and points):
        return None
    points = dict(list(points.items())[:_MAX_VARIANTS])
    ridges = [peak / ceilings.bytes_per_second for peak in ceilings.flops_per_second.values()]
    places = [*ridges, *(point.x for point in points.values())]
    low, high = min(places) / _ROOM, max(places) * _ROOM
    spread = sorted({*ridges, *(low * (high / low) ** (n / _ROOF_POINTS) for n in range(_ROOF_POINTS + 1))})
    roofs = {
        f"{kind} roof": [Point(x, min(peak, x * ceilings.bytes_per_second)) for x in spread]
        for kind, peak in ceilings.flops_per_second.items()
    }
    series = {name: [point] for name, point in points.items()} | roofs
    picture = Curves("Roofline", "FLOP per byte", "FLOP/s", dict(series), "count")
    notes = [_standing(name, point, ceilings) for name, point in points.items()]
    if ceilings.was_busy:
        notes.append("The machine was busy while its roofs were measured, so they may be too low.")
    return Panel(pictures=[picture], notes=notes, method=[_about(ceilings)])


def _point(gflops: Figure, gb_per_s: Figure) -> Point:
    low, high = (end and end * 1e9 for end in (gflops.low, gflops.high))
    return Point(gflops.value / gb_per_s.value, gflops.value * 1e9, low, high)


def _standing(name: str, point: Point, ceilings: Ceilings) -> str:
    by_memory = point.x * ceilings.bytes_per_second
    roofs = {
        f"the {kind} roof" if peak < by_memory else "the memory roof": min(peak, by_memory)
        for kind, peak in ceilings.flops_per_second.items()
    }
    shares = " and ".join(f"{format_percent(point.y / height)} of {roof}" for roof, height in roofs.items())
    text = f"At {format_number(point.x)} FLOP per byte, {name} reaches {shares}."
    if point.y > max(roofs.values()):
        text += " It may work from a cache or on faster units, or do less than is stated."
    return text


def _about(ceilings: Ceilings) -> str:
    peaks = (
        f"{format_number(peak / 1e9)} GFLOP/s in {kind}" for kind, peak in ceilings.flops_per_second.items()
    )
    return (
        f"The roofs of {ceilings.device} are {', '.join(peaks)} and "
        f"{format_bytes(ceilings.bytes_per_second)}/s, measured by {ceilings.method}."
    )
