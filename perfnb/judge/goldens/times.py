"""Comparing a run's time with the stored one. That is weak evidence, since machines change speed."""

from collections.abc import Iterator

from perfnb.judge.goldens.making import machine_identity
from perfnb.model.check import Check, Finding, Status
from perfnb.model.golden import Golden
from perfnb.model.machine import Machine
from perfnb.model.units import format_percent, format_seconds
from perfnb.stats.median import MedianSequence

DEFAULT_THRESHOLD = 0.25
# Neighbours that never take our core still slow it, through shared caches and hyper-threads.
# Twofold has been measured on a virtual machine, so only far more than that is the code's doing.
_BUSY_CORES, _BEYOND_NEIGHBOURS = 0.3, 4.0


def machine_difference(golden: Golden, machine: Machine | None) -> str | None:
    now = machine_identity(machine)
    for field in sorted(golden.machine.keys() | now.keys()):
        if golden.machine.get(field) != now.get(field):
            return f"{field} was {golden.machine.get(field, 'unset')!r} and is {now.get(field, 'unset')!r}"
    return None


def judge_time(
    check: Check, index: int, golden: Golden, old: float, threshold: float | None
) -> Iterator[Finding]:
    """Compare a variant's time with the stored one. Without a configured ``threshold`` it can only warn."""
    measurement = check.measurement
    name = measurement.variants[index].name
    figure = check.figures[name].get("time")
    obstacle = machine_difference(golden, measurement.machine)
    if obstacle or figure is None or figure.basis != "samples":
        message = f"the stored time is not comparable: {obstacle or 'this run has no timed samples'}"
        yield Finding("golden time", "pass" if threshold is None else "warn", message, name)
        return
    limit = old * (1 + (DEFAULT_THRESHOLD if threshold is None else threshold))
    if (figure.low or figure.value) <= limit:
        if threshold is not None:
            message = f"time is within {format_percent(threshold)} of the stored {format_seconds(old)}"
            yield Finding("golden time", "pass", message, name, figure.value, limit)
        return
    status: Status = "warn"
    second = MedianSequence(sample.seconds for sample in measurement.second_samples.of_variant(index))
    if threshold is None:
        reason = "stored times only warn, unless the config sets time_threshold_percent"
    elif (check.lost_share or 0) > measurement.options.margin or measurement.gpu_slowdown > 1:
        reason = "the machine was busy, so this is not a failure"
    elif not second or (second.interval or (second.median,))[0] <= limit:
        reason = "a second measurement did not confirm it"
    elif (measurement.other_cores or 0) > _BUSY_CORES and second.median < old * _BEYOND_NEIGHBOURS:
        reason = "other processes were running, so this is not a failure"
    else:
        status = "fail"
        reason = (
            f"a second measurement gave {format_seconds(second.median)}; "
            f"the threshold is {format_percent(threshold)}"
        )
    message = f"time grew from {format_seconds(old)} to {format_seconds(figure.value)}; {reason}"
    yield Finding("golden time", status, message, name, figure.value, limit, before=old)
