"""Results from the device's clock: a kernel-time verdict, the launch overhead, and the clock for rates."""

import statistics

from perfnb.model.check import Comparison
from perfnb.model.kernel_time import is_mostly_kernels, kernel_seconds
from perfnb.model.measurement import Measurement
from perfnb.stats.paired import PairedRatio


def compare_kernels(measurement: Measurement, index: int, by_wall: Comparison) -> Comparison | None:
    """The variant's kernel time against the baseline's. ``None`` unless both have samples of it."""
    samples = measurement.samples
    if not all(kernel_seconds(samples.of_variant(each)) for each in (0, index)):
        return None
    times = ((old.kernel_seconds, new.kernel_seconds) for old, new in samples.pairs(index))
    ratio = PairedRatio(len(measurement.variants), ((old, new) for old, new in times if old and new))
    low, high = ratio.interval or (None, None)
    verdict = ratio.verdict(measurement.options.margin)
    return Comparison(by_wall.variant, ratio.ratio, low, high, len(ratio), verdict, by_wall.outputs)


def launch_overhead(measurement: Measurement, index: int) -> float | None:
    """The typical seconds of a run beyond its kernels. Noise can make that negative, and it is then 0."""
    samples = measurement.samples.of_variant(index)
    if not kernel_seconds(samples):
        return None
    rests = (each.seconds - each.kernel_seconds for each in samples if each.kernel_seconds)
    return max(0.0, statistics.median(rests))


def rates_go_by_kernels(measurement: Measurement) -> bool:
    """Whether rates use kernel time. All variants and sweep sizes use one clock, to stay comparable."""
    if not measurement.samples.kernel_ns or measurement.options.pairing == "all":
        return False
    return all(
        is_mostly_kernels(variant.kernel_timing, measurement.samples.of_variant(index))
        for index, variant in enumerate(measurement.variants)
    )
