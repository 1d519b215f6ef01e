"""Whether CPU time contradicts wall time, on a machine that was busy enough to mislead."""

from statistics import median

from perfnb.judge.figures import lost_share
from perfnb.model.check import Verdict
from perfnb.model.measurement import Measurement
from perfnb.model.runs import paired_ratio
from perfnb.model.samples import Sample
from perfnb.model.units import format_number


def unless_opposed(verdict: Verdict, measurement: Measurement, variant: str) -> Verdict:
    is_opposed = verdict in ("faster", "slower") and opposing_cpu_ratio(measurement, variant)
    return "inconclusive" if is_opposed else verdict


def opposing_cpu_ratio(measurement: Measurement, variant: str) -> float | None:
    """The variant's CPU time over the baseline's, if that and the wall time point opposite ways."""
    index = [each.name for each in measurement.variants].index(variant)
    rounds, margin = measurement.samples.pairs(index), measurement.options.margin
    if not rounds or (lost_share(measurement) or 0) <= margin:
        return None
    if not all(_is_mostly_working(side) for side in zip(*rounds, strict=True)):
        return None  # the CPU time of code that sleeps says nothing of its speed
    wall = paired_ratio(rounds)
    cpu = paired_ratio([(_by_cpu(old), _by_cpu(new)) for old, new in rounds])
    step = 1 + margin / 2
    return cpu if min(wall, cpu) < 1 / step and max(wall, cpu) > step else None


def opposed_text(cpu_ratio: float) -> str:
    return (
        f"its CPU time points the other way, at {format_number(cpu_ratio)}×, and the machine was busy; "
        "repeat on a quieter one"
    )


def _by_cpu(sample: Sample) -> Sample:
    return sample._replace(wall_ns=max(1, sample.cpu_ns))


def _is_mostly_working(samples: tuple[Sample, ...]) -> bool:
    return median(each.cpu_ns / max(1, each.wall_ns - (each.delay_ns or 0)) for each in samples) >= 0.5
