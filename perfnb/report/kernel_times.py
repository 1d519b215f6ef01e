"""What a card says of the times that a device's own clock gave."""

from collections.abc import Iterator

from perfnb.judge.kernel_times import launch_overhead, rates_go_by_kernels
from perfnb.model.check import Check, Comparison
from perfnb.model.kernel_time import KERNEL_TIME
from perfnb.model.metrics import RATE_METRICS
from perfnb.model.units import format_number, format_seconds
from perfnb.render.table import VARIANT, Table, numbers, words
from perfnb.render.wording import figure_text, interval_text, short_verdict
from perfnb.report.discrepancies import ratio_remarks


def kernel_time_table(check: Check) -> Table | None:
    measurement, rows, clocks = check.measurement, [], set[str]()
    verdicts = {each.variant: _verdict(each) for each in check.kernel_comparisons}
    for index, variant in enumerate(measurement.variants):
        overhead = launch_overhead(measurement, index)
        figure = check.figures[variant.name].get(KERNEL_TIME)
        if overhead is not None and variant.kernel_timing and figure:
            clocks.add(variant.kernel_timing.clock)
            verdict = [verdicts.get(variant.name, "" if index else "baseline")] * bool(verdicts)
            rest = format_seconds(overhead) if overhead else "within the noise"
            rows.append(
                [variant.name, figure_text(KERNEL_TIME, figure), interval_text(figure), *verdict, rest]
            )
    if not rows:
        return None
    columns = (
        VARIANT,
        *numbers("kernels", "99% interval"),
        *words(*["verdict on kernels"] * bool(verdicts)),
        *numbers("launch overhead"),
    )
    return Table(
        "Kernel time", columns, rows, subtitle=f"by {' and '.join(sorted(clocks))}", remark=_remark(check)
    )


def kernel_time_notes(check: Check) -> Iterator[str]:
    measurement = check.measurement
    for index, variant in enumerate(measurement.variants if measurement.samples.runs else ()):
        how = variant.kernel_timing
        if launch_overhead(measurement, index) is not None:
            devices = variant.gpu.devices if variant.gpu else ()
            if any(device.source == "software" for device in devices):
                yield "The kernels ran on a software adapter, so their times say nothing about a real GPU."
        elif how and how.gap:
            yield f"Kernels were not timed by {how.clock}: {how.gap}."


def _verdict(comparison: Comparison) -> str:
    if comparison.low is None or comparison.high is None or comparison.verdict not in ("faster", "slower"):
        return short_verdict(comparison)
    ends = comparison.low, comparison.high
    low, high = sorted(1 / end for end in ends) if comparison.verdict == "faster" else ends
    return f"{short_verdict(comparison)} ({format_number(low)} to {format_number(high)})"


def _remark(check: Check) -> str:
    remark = "Launch overhead is the rest of a run's time: the host's work, any transfers, and the wait."
    if check.comparisons and not check.measurement.tuning:
        remark += " The status and --expect go by the wall clock."
    if any(metric in figures for figures in check.figures.values() for metric in RATE_METRICS):
        clock = "kernel time" if rates_go_by_kernels(check.measurement) else "the wall clock"
        remark += f" Rates go by {clock}."
    return " ".join((remark, *ratio_remarks(check, check.kernel_comparisons, KERNEL_TIME)))
