"""Colours that stay apart for colour-blind readers, on light and dark backgrounds."""

import math
from collections.abc import Callable, Iterable

# Okabe and Ito's set, with the blue lightened for dark pages.
BLUE, ORANGE, GREEN, PINK, SKY, VERMILION = "#1581c4", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00"
GREY = "#8b949e"
_SERIES = (BLUE, ORANGE, GREEN, PINK, SKY, VERMILION)
_MARKERS = "os^Dv<>"
_RAMP = ((255, 247, 200), (160, 218, 184), (65, 160, 196), (37, 52, 148))  # falls steadily in lightness


def series_colour(index: int) -> str:
    return _SERIES[index % len(_SERIES)]


def series_marker(index: int) -> str:
    return _MARKERS[index % len(_MARKERS)]


def heat_scale(times: Iterable[float | None]) -> Callable[[float], tuple[str, str]]:
    """Gives a time its background and text colour: light for the fastest, and dark for the slowest.

    The scale spans at least a quarter more than the fastest, so that noise is not painted as a difference.
    """
    known = [seconds for seconds in times if seconds] or [1.0]
    fastest = min(known)
    span = math.log(max(max(known) / fastest, 1.25))

    def colours(seconds: float) -> tuple[str, str]:
        place = min(1.0, math.log(max(seconds, fastest) / fastest) / span) * (len(_RAMP) - 1)
        step = min(int(place), len(_RAMP) - 2)
        channels = (round(a + (b - a) * (place - step)) for a, b in zip(*_RAMP[step : step + 2], strict=True))
        return "#" + "".join(f"{channel:02x}" for channel in channels), "#fff" if place > 2.3 else "#111"

    return colours
