"""Trying out each CUDA device. That takes a context, so a child process does it."""

import ctypes
import os
import statistics
import time
from collections.abc import Callable, Iterator
from ctypes import c_size_t
from typing import Any

from perfnb.collect.gpu.cuda.children import ChildFailed, ask_child, reply
from perfnb.collect.gpu.cuda.driver import CudaError, Driver, load_driver
from perfnb.collect.gpu.cuda.workbench import Workbench, started_driver, workbench
from perfnb.model.probe import AdapterProbe, Allocation, Limit, Transfer
from perfnb.model.record import Record

_MIB = 1 << 20
_TIMEOUT_SECONDS = 120
_SHARE_OF_FREE = 4
"""Never hold more than a quarter of the free memory: other processes may be using the card."""
_STACK_SIZE, _PRINTF_FIFO_SIZE, _MALLOC_HEAP_SIZE = 0, 1, 2
_LIMITS = (
    ("stack_size", _STACK_SIZE, 1024),  # the default: it is reserved for every thread that the card can run
    ("printf_fifo_size", _PRINTF_FIFO_SIZE, 2 * _MIB),
    ("malloc_heap_size", _MALLOC_HEAP_SIZE, 16 * _MIB),
)


class _Answer(Record, frozen=True):
    adapters: list[AdapterProbe] | str


def probe_cuda() -> list[AdapterProbe] | str:
    """A probe of each device, or the cause and remedy of there being none."""
    driver = load_driver()
    if isinstance(driver, str):
        return driver
    try:
        return ask_child(__name__, [], _Answer, _TIMEOUT_SECONDS).adapters
    except ChildFailed as error:
        return f"the CUDA probe {error}; check the driver with nvidia-smi"


def _probe_all() -> list[AdapterProbe] | str:
    driver = started_driver()
    if isinstance(driver, str):
        return driver
    return [_probe(driver, device) for device in range(driver.device_count())]


def _probe(driver: Driver, device: int) -> AdapterProbe:
    found: dict[str, Any] = {}  # filled step by step, so that a failure keeps what came before it
    try:
        with workbench(driver, device) as bench:
            free, total = bench.memory()
            room = free // _SHARE_OF_FREE
            found["limits"] = tuple(_limits(driver))
            found["round_trip"] = _round_trip(bench, min(_MIB, room))
            # More than the whole card is refused outright, without taking what is free.
            sizes = [*(size for size in (_MIB, 64 * _MIB, 1024 * _MIB) if size <= room), _too_large(total)]
            found["allocations"] = tuple(_attempt(driver, size) for size in sizes)
            found["transfers"] = tuple(_transfers(bench, min(64 * _MIB, room // 2)))
    except CudaError as error:
        found["error"] = str(error)
    return AdapterProbe(driver.describe(device), **found)


def _too_large(total: int) -> int:
    """A size that must fail to allocate. Windows and WSL spill to host memory, so it exceeds that too."""
    import psutil

    return 2 * (total + psutil.virtual_memory().total)


def _limits(driver: Driver) -> Iterator[Limit]:
    for name, limit, requested in _LIMITS:
        granted = c_size_t()
        try:
            driver.call("cuCtxSetLimit", limit, c_size_t(requested))
            driver.call("cuCtxGetLimit", ctypes.byref(granted), limit)
        except CudaError:
            yield Limit(name, requested, None)
        else:
            yield Limit(name, requested, granted.value)


def _round_trip(bench: Workbench, size: int) -> bool:
    sent, received = os.urandom(size), ctypes.create_string_buffer(size)
    buffer = bench.allocate(size)
    bench.upload(buffer, sent, size)
    bench.download(received, buffer, size)
    return received.raw == sent


def _attempt(driver: Driver, size: int) -> Allocation:
    try:
        address = driver.handle("cuMemAlloc_v2", c_size_t(size))
    except CudaError as error:
        return Allocation(size, succeeded=False, error=str(error))
    driver.call("cuMemFree_v2", address)
    return Allocation(size, succeeded=True)


def _transfers(bench: Workbench, size: int) -> Iterator[Transfer]:
    """Time copies from pinned memory, which measures the bus and not the host's staging copy."""
    host, device = bench.pinned(size), bench.allocate(size)
    copies: dict[str, Callable[[int], None]] = {
        "h2d": lambda count: bench.upload(device, host, count),
        "d2h": lambda count: bench.download(host, device, count),
    }

    def seconds(copy: Callable[[int], None], count: int, repeats: int) -> float:
        taken = []
        for _ in range(repeats + 1):
            start = time.perf_counter()
            copy(count)
            bench.driver.call("cuCtxSynchronize")
            taken.append(time.perf_counter() - start)
        return statistics.median(taken[1:])

    for direction, copy in copies.items():
        latency = seconds(copy, 4, repeats=51)
        moving = seconds(copy, size, repeats=5) - latency
        yield Transfer(direction, latency, size / moving if moving > latency else None)


if __name__ == "__main__":
    reply(_Answer(_probe_all()))
