"""A search at a glance: a curve over one parameter, or a heat map over the two that matter most."""

import math
import statistics
from collections.abc import Sequence

from perfnb.model.tuning import Label, Trial, Tuning
from perfnb.model.units import format_seconds
from perfnb.render.panel import Curves, HeatMap, Point, Tile

_MAX_SIDE = 12
_MAX_NAMED_POINTS, _MAX_POINTS = 16, 100
_MAX_TIP_CHARACTERS = 90


def tuning_pictures(tuning: Tuning) -> list[HeatMap | Curves]:
    trials = [trial for trial in tuning.trials if trial.tried]
    if not any(trial.seconds for trial in trials):
        return []
    varied = [axis for axis in range(len(tuning.parameters)) if len(_values(trials, axis)) > 1]
    if len(varied) == 1:
        return [_curve(tuning, trials, varied[0])]
    rows, columns = sorted(sorted(varied, key=lambda axis: -_effect(trials, axis))[:2]) or (None, None)
    return [] if rows is None or columns is None else [_heat_map(tuning, trials, rows, columns)]


def _quantity(tuning: Tuning) -> str:
    return "Kernel time" if tuning.clock else "Time"


def _is_number(value: Label) -> bool:
    return type(value) in (int, float)


def _values(trials: Sequence[Trial], axis: int) -> list[str]:
    values = {str(trial.values[axis]): trial.values[axis] for trial in trials}
    return sorted(values, key=float) if all(map(_is_number, values.values())) else list(values)


def _effect(trials: Sequence[Trial], axis: int) -> float:
    """The spread of the mean log time between groups of a parameter's values."""
    group_of, groups = _groups(_values(trials, axis))[0], dict[int, list[float]]()
    for trial in trials:
        if trial.seconds:
            groups.setdefault(group_of[str(trial.values[axis])], []).append(math.log(trial.seconds))
    return statistics.pstdev(map(statistics.fmean, groups.values()))


def _groups(values: list[str], most: int = _MAX_SIDE) -> tuple[dict[str, int], list[str]]:
    """Each value's place, and the places' names. Many values share a place with their neighbours."""
    size = math.ceil(len(values) / most)
    spans = [values[start : start + size] for start in range(0, len(values), size)]
    names = [span[0] if len(span) == 1 else f"{span[0]} to {span[-1]}" for span in spans]
    return {value: index // size for index, value in enumerate(values)}, names


def _preference(trial: Trial) -> tuple[bool, float]:
    return not trial.best, trial.seconds or math.inf


def _curve(tuning: Tuning, trials: Sequence[Trial], axis: int) -> Curves:
    values = _values(trials, axis)
    on_scale = len(values) > _MAX_NAMED_POINTS and all(_is_number(trial.values[axis]) for trial in trials)
    place_of, names = _groups(values, _MAX_POINTS if on_scale else _MAX_NAMED_POINTS)
    points: dict[int, Point] = {}
    for trial in sorted(trials, key=_preference):
        text = str(trial.values[axis])
        if trial.seconds:
            x = float(text) if on_scale else place_of[text]
            points.setdefault(place_of[text], Point(x, trial.seconds, trial.low, trial.high, trial.best))
    name = tuning.parameters[axis]
    title = f"{_quantity(tuning)} by {name}" + ", the fastest in each range" * (len(names) < len(values))
    return Curves(title, name, "time", {"time": sorted(points.values())}, ticks=() if on_scale else names)


def _heat_map(tuning: Tuning, trials: Sequence[Trial], rows: int, columns: int) -> HeatMap:
    (row_of, row_names), (column_of, column_names) = (
        _groups(_values(trials, axis)) for axis in (rows, columns)
    )
    tiles: list[list[Tile | None]] = [[None] * len(column_names) for _ in row_names]
    shared = False
    for trial in sorted(trials, key=_preference):
        row, column = row_of[str(trial.values[rows])], column_of[str(trial.values[columns])]
        if tiles[row][column] is not None:
            shared = True
            continue
        tip = ": ".join(filter(None, (tuning.name_of(trial), trial.reason)))[:_MAX_TIP_CHARACTERS]
        outcome = "differs" if tuning.only_differs(trial) else trial.status.replace("ok", "not timed")
        text = format_seconds(trial.seconds) if trial.seconds else outcome
        tiles[row][column] = Tile(text, trial.seconds, trial.best, tip)
    row_label, column_label = tuning.parameters[rows], tuning.parameters[columns]
    remark = "Each tile is the fastest configuration that has those values." if shared else ""
    return HeatMap(
        f"{_quantity(tuning)} by {row_label} and {column_label}",
        row_label,
        column_label,
        row_names,
        column_names,
        tiles,
        remark,
    )
