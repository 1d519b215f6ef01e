"""Measuring a device's ceilings in a process of its own, so that the notebook gets no context or threads."""

import sys
import time
from importlib import import_module

from msgspec.structs import replace

from perfnb.collect.contention import RunQueueClock
from perfnb.collect.gpu.cuda.children import ChildFailed, ask_child, reply
from perfnb.model.ceilings import Ceilings
from perfnb.model.gpu import GpuDevice

_MAX_WAIT_SECONDS = 60
_BUSY_SHARE = 0.15

_known: dict[tuple[str, ...], Ceilings] = {}


def ceilings_of(device: GpuDevice | None) -> Ceilings | str:
    """The ceilings of a device (default: the CPU), or why there are none.

    Those measured when quiet are cached.
    """
    if device is None:
        arguments: tuple[str, ...] = ("cpu",)
    elif device.api == "CUDA":
        arguments = ("cuda", str(device.index))
    else:
        arguments = ("webgpu", device.name, device.api)
    try:
        found = _known.get(arguments) or ask_child(__name__, list(arguments), Ceilings, _MAX_WAIT_SECONDS)
    except ChildFailed as error:
        return f"the process that measures the ceilings {error}"
    if not found.was_busy:
        _known[arguments] = found
    return found


def _measure_here(kind: str, *arguments: str) -> Ceilings:
    measure = import_module(f"{__package__}.{kind}").measure
    with RunQueueClock() as queue:
        began, waited = time.perf_counter_ns(), queue.delay_ns() or 0
        found: Ceilings = measure(*arguments)
        share = ((queue.delay_ns() or 0) - waited) / (time.perf_counter_ns() - began)
    return replace(found, was_busy=share > _BUSY_SHARE)


if __name__ == "__main__":
    reply(_measure_here(*sys.argv[1:-1]))
