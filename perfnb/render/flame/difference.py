"""The differential flamegraph: where a variant gains or loses time against the baseline."""

from __future__ import annotations

import math
from dataclasses import dataclass, field

from perfnb.model.check import Check
from perfnb.model.measurement import Variant
from perfnb.model.stacks import MODULE, Frame
from perfnb.model.units import format_seconds
from perfnb.render.flame import boxes
from perfnb.render.flame.boxes import Box, Flame, frame_words, one_line
from perfnb.render.flame.profile import seconds_per_run

_MINUS = "\N{MINUS SIGN}"
_NOISE_DEVIATIONS = 3.0  # a change within this many standard deviations is noise
_LEGEND = ((boxes.FASTER[1], "less time"), (boxes.SLOWER[1], "more time"), (boxes.NEUTRAL, "within noise"))
_REMARK = (
    "Each frame is as wide as the larger of its two costs, so code that only one variant runs shows too. "
    "Times are per run: the samples' shares of each variant's measured time."
)


@dataclass
class _Node:
    within: list[int] = field(default_factory=lambda: [0, 0])
    ending: list[int] = field(default_factory=lambda: [0, 0])
    children: dict[Frame, _Node] = field(default_factory=dict)


def difference_flame(check: Check, baseline: Variant, variant: Variant) -> Flame | None:
    top, units = _Node(), []
    for side, each in enumerate((baseline, variant)):
        if each.profile is None or not each.profile.own_samples:
            return None
        units.append(seconds_per_run(check, each, each.profile) / each.profile.own_samples)
        for path, running, waiting in each.profile.stacks():
            nodes = [top]
            for frame in _comparable(path[: boxes.MAX_ROWS]):
                nodes.append(nodes[-1].children.setdefault(frame, _Node()))
            nodes[-1].ending[side] += running + waiting
            for node in nodes:
                node.within[side] += running + waiting
    if not all(unit > 0 for unit in units):
        return None
    totals = [seconds_per_run(check, each, each.profile) for each in (baseline, variant) if each.profile]
    names = one_line(baseline.name), one_line(variant.name)

    def box(name: str, place: str, node: _Node) -> Box:
        drawn = {frame: box(*frame_words(frame), child) for frame, child in node.children.items()}
        order = sorted(drawn, key=lambda frame: (frame.kind == "thread", -drawn[frame].weight))
        children = [drawn[frame] for frame in order]
        before, after = (
            totals if node is top else (n * unit for n, unit in zip(node.within, units, strict=True))
        )
        # One sample more on each side: a frame that was never seen may still have run.
        noise = _NOISE_DEVIATIONS * math.sqrt(
            sum((n + 1) * unit**2 for n, unit in zip(node.within, units, strict=True))
        )
        change = after - before
        figure = f"{'+' if change > 0 else _MINUS}{format_seconds(abs(change))}"
        shades = boxes.SLOWER if change > 0 else boxes.FASTER
        is_clear = abs(change) > noise and node is not top
        costs = (format_seconds(cost) if cost else "no sample" for cost in (before, after))
        return Box(
            name,
            f"{figure}  {place}" if is_clear else place,
            "",
            ", ".join(f"{cost} in {whose}" for cost, whose in zip(costs, names, strict=True)),
            max(n * unit for n, unit in zip(node.ending, units, strict=True))
            + sum(c.weight for c in children),
            shades[abs(change) > 0.5 * max(before, after)] if is_clear else boxes.NEUTRAL,
            children=children,
        )

    root = box(f"{names[0]} → {names[1]}", " → ".join(map(format_seconds, totals)), top)
    return Flame(variant.name, f"What changed from {names[0]} to {names[1]}", root, _LEGEND, _REMARK)


def _comparable(path: tuple[Frame, ...]) -> list[Frame]:
    """Variants stand on different lines, so match what they call, and their own lines by their text."""
    first, *rest = path
    start = [] if first.kind == "checked" else [first]
    kept = [Frame(frame.kind, frame.function, frame.file) for frame in (*start, *rest)]
    return kept or [Frame("checked", MODULE, source=first.source or f"line {first.line}")]
