"""Working out each variant's metrics from its measurements."""

import statistics

from perfnb.judge.kernel_times import rates_go_by_kernels
from perfnb.model.check import Basis, Figure
from perfnb.model.kernel_time import KERNEL_TIME, kernel_seconds
from perfnb.model.measurement import Measurement
from perfnb.model.metrics import syscall_of
from perfnb.model.syscalls import SyscallTrace
from perfnb.stats.median import MedianSequence


def figures_of(measurement: Measurement, index: int) -> dict[str, Figure]:
    variant, samples = measurement.variants[index], measurement.samples.of_variant(index)
    first = variant.first
    figures: dict[str, Figure] = {}
    if first:
        basis: Basis = "traced" if first.syscalls else "run"
        figures = {"time": Figure(first.seconds, basis), "cpu": Figure(first.cpu_seconds, basis)}
        figures["first.time"] = figures["time"]
    if samples:
        figures["time"] = _median([sample.seconds for sample in samples])
        figures["cpu"] = _median([sample.cpu_seconds for sample in samples])
        if figures["cpu"].value == 0:  # a CPU clock that ticks more rarely than samples are taken
            figures["cpu"] = Figure(statistics.fmean(sample.cpu_seconds for sample in samples), "samples")
        if variant.warm_factor != 1:
            figures |= {metric: _widened(figures[metric], variant.warm_factor) for metric in ("time", "cpu")}
    if kernels := kernel_seconds(samples):
        figures[KERNEL_TIME] = _median(kernels)
    if (work := measurement.options.work_of(index).billions) and "time" in figures:
        time = figures[KERNEL_TIME if rates_go_by_kernels(measurement) else "time"]
        figures |= {metric: divided(amount, time) for metric, amount in work.items() if time.value > 0}
    if variant.memory:
        figures["memory"] = Figure(
            variant.memory.bytes, "lower bound" if variant.memory.lower_bound else "count"
        )
    traces = [trace for each in measurement.variants if (trace := measurement.trace_of(each))]
    # A syscall that a complete trace does not list was called zero times.
    wanted = {f"syscalls.{row.syscall}" for trace in traces for row in trace.rows}
    wanted |= {budget.metric for budget in measurement.options.budgets if syscall_of(budget.metric)}
    for family, trace in (
        ("syscalls", measurement.trace_of(variant)),
        ("first.syscalls", variant.first_syscalls),
    ):
        if trace:
            figures |= _counts(family, trace, wanted)
    return figures


def divided(amount: float, by: Figure) -> Figure:
    """Divide an amount of work by a figure: by a time to get a rate, or by a rate to get the time."""
    low, high = (amount / end if end else None for end in (by.high, by.low))
    return Figure(amount / by.value, by.basis, low, high)


def lost_share(measurement: Measurement) -> float | None:
    """The share of a typical sample lost to other processes, for the worst-affected variant."""
    medians = []
    for index in range(len(measurement.variants)):
        shares = [sample.lost_share for sample in measurement.samples.of_variant(index)]
        if known := [share for share in shares if share is not None]:
            medians.append(statistics.median(known))
    return max(medians, default=None)


def _median(values: list[float]) -> Figure:
    sequence = MedianSequence(values)
    return Figure(sequence.median, "samples", *(sequence.interval or (None, None)))


def _widened(figure: Figure, factor: float) -> Figure:
    low, high = figure.low or figure.value, figure.high or figure.value
    return Figure(figure.value, "range", low * min(1, factor), high * max(1, factor))


def _counts(family: str, trace: SyscallTrace, wanted: set[str]) -> dict[str, Figure]:
    basis: Basis = "lower bound" if trace.gap else "count"
    calls = trace.by_name()
    named = {
        metric: calls[metric.rpartition(".")[2]] for metric in sorted(wanted) if metric.startswith(family)
    }
    return {metric: Figure(count, basis) for metric, count in ({family: trace.total} | named).items()}
