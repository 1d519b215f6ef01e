"""Timing kernels by their device's own clock, and when that time may stand for the whole run's."""

from collections.abc import Sequence

from perfnb.model.record import Record
from perfnb.model.samples import Sample

KERNEL_TIME = "gpu.kernel_time"
CUDA_EVENTS, WGPU_TIMESTAMPS = "CUDA events", "wgpu's timestamp queries"

# What a few launches and one wait may cost. Beyond that, the host does work of its own.
_LAUNCH_SECONDS = {CUDA_EVENTS: 100e-6, WGPU_TIMESTAMPS: 2e-3}
_LAUNCH_SHARE = 0.25


class KernelTiming(Record, frozen=True):
    """How a variant's kernels were timed."""

    clock: str
    only_kernels: bool = False
    """Whether the clock sees all the work that the run gives its devices."""
    gap: str = ""
    """Why the clock missed some samples or all, with the remedy."""


def kernel_seconds(samples: Sequence[Sample]) -> list[float]:
    """The kernel time per run, from each sample that has one.

    Empty if most samples have none, since the remaining ones would not be typical.
    """
    times = [seconds for sample in samples if (seconds := sample.kernel_seconds) is not None]
    return times if 2 * len(times) > len(samples) else []


def is_mostly_kernels(timing: KernelTiming | None, samples: Sequence[Sample]) -> bool:
    """Whether a run consists only of kernels and their launches. It uses minimum times: noise only adds."""
    kernels = kernel_seconds(samples)
    if not (timing and timing.only_kernels and kernels):
        return False
    allowed = max(_LAUNCH_SECONDS.get(timing.clock, 0.0), _LAUNCH_SHARE * min(kernels))
    return min(sample.seconds for sample in samples) - min(kernels) <= allowed
