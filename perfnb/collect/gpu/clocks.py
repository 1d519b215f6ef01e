"""The interface of a device's own clock, and choosing the clock that suits a traced run."""

from typing import Protocol

from perfnb.model.gpu import GpuEvent, GpuTrace
from perfnb.model.kernel_time import CUDA_EVENTS, WGPU_TIMESTAMPS, KernelTiming

_ARGUMENT_BYTES = 1024  # an upload this small is a kernel's arguments


class NoReading(Exception):
    """The clock could not time this batch. The message gives the cause and the remedy."""

    def __init__(self, cause: str, *, may_pass: bool = False) -> None:
        super().__init__(cause)
        self.may_pass = may_pass
        """Whether another try may succeed."""


class KernelClock(Protocol):
    """Times batches of GPU work without waiting between them. ``start`` and ``read`` raise ``NoReading``."""

    def start(self, host_ns: int) -> None:
        """Begin a batch. ``host_ns`` is how long the host is expected to take to queue it."""

    def stop(self) -> None: ...

    def read(self) -> int:
        """Wait, and return the nanoseconds of all the batches since the last reading."""

    def discard(self) -> None:
        """Forget the batches since the last reading."""

    def close(self) -> None: ...


def kernel_timing_for(trace: GpuTrace | str) -> KernelTiming | None:
    """How to time the kernels of code that gave this trace. ``None`` if it is not known to launch any."""
    if isinstance(trace, str) or trace.gap or not any(event.kind == "kernel" for event in trace.events):
        return None
    if trace.collector == "wgpu":  # timestamps enclose the compute passes, and nothing else
        return KernelTiming(WGPU_TIMESTAMPS, all(map(_belongs_to_launch, trace.events)))
    if trace.collector != "CUPTI":
        return KernelTiming(
            "the devices' clocks", gap="it uses both CUDA and wgpu; time them in separate checks"
        )
    # Events enclose all that the device does, and the device waits whenever the host does.
    if any(event.kind == "copy" and event.direction != "d2d" for event in trace.events):
        return KernelTiming(CUDA_EVENTS, gap="it copies to or from the host; do that in the set-up")
    if any(event.kind == "sync" for event in trace.events):
        return KernelTiming(
            CUDA_EVENTS, gap="it waits for the device; remove the wait, since perfnb waits after each run"
        )
    return KernelTiming(CUDA_EVENTS, only_kernels=True)


def _belongs_to_launch(event: GpuEvent) -> bool:
    is_arguments = event.direction == "h2d" and event.bytes is not None and event.bytes <= _ARGUMENT_BYTES
    return is_arguments or event.kind in ("kernel", "sync")
