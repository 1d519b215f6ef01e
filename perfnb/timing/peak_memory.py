"""The peak memory of one run, from two meters that each miss something."""

from collections.abc import Awaitable, Callable

from perfnb.collect.memory import AllocatedPeak, ResidentPeak
from perfnb.model.measurement import Memory
from perfnb.sandbox.interrupts import Shield
from perfnb.sandbox.workload import Step
from perfnb.timing.observe import CodeRaised

_RESIDENT_NOISE_BYTES = 2**17


async def measure_peak(metered: Callable[[bool], Awaitable[tuple[int, int]]]) -> Memory:
    """``metered`` makes a ``metered_run``, with tracemalloc or without."""
    allocated, resident = await metered(True)
    if resident > allocated + _RESIDENT_NOISE_BYTES:
        # Native allocations, or only tracemalloc's own tables? A run without it tells.
        _, resident = await metered(False)
    return Memory(resident if resident > allocated + _RESIDENT_NOISE_BYTES else allocated, lower_bound=False)


async def metered_run(step: Step, traces_allocations: bool, shield: Shield) -> tuple[int, int]:
    """The peak that tracemalloc saw, and the growth in resident memory."""
    allocations = AllocatedPeak() if traces_allocations else None
    resident, peak, kept = ResidentPeak(), 0, []

    async def metered() -> None:
        nonlocal peak
        try:
            if allocations:
                allocations.start()
            value = step.call()
            if step.awaits:
                value = await value
            kept.append(value)  # still resident when the peak is read
        except BaseException as error:
            raise CodeRaised(error) from None
        finally:
            peak = allocations.stop() if allocations else 0

    resident.start()
    try:
        await shield.exposed(metered)
    finally:
        if allocations:
            allocations.close()  # an interrupt may have cut `stop` short
        grown = resident.stop()
    return peak, grown
