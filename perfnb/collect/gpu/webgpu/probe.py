"""Trying out each wgpu adapter. It runs in a child process, since a driver can take its process down."""

import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from importlib.util import find_spec
from typing import Any

import msgspec

from perfnb.adapters.wgpu import describe, wait_for
from perfnb.model.probe import AdapterProbe, Allocation, Limit, Transfer
from perfnb.model.record import from_message, to_message
from perfnb.state.webgpu import COPY_DST, COPY_SRC, STORAGE

_LIMITS = ("max-buffer-size", "max-storage-buffer-binding-size")
# The device is asked for less than the adapter offers, so that going past the limit costs no memory.
_MAX_BYTES = 2**28
_TRANSFER_BYTES = 2**24
_USAGE = STORAGE | COPY_SRC | COPY_DST
_MAX_WAIT_SECONDS = 120


def probe_wgpu() -> list[AdapterProbe] | str:
    """The adapters, or why there are none."""
    if find_spec("wgpu") is None:
        return "wgpu is not installed; install perfnb with its `wgpu` extra"
    try:
        child = subprocess.run(
            [sys.executable, "-P", "-m", __name__],
            capture_output=True,
            timeout=_MAX_WAIT_SECONDS,
            env=os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, sys.path))},
        )
    except subprocess.TimeoutExpired:
        return f"the graphics driver gave no answer in {_MAX_WAIT_SECONDS} s"
    lines = [line for line in child.stdout.splitlines() if line.startswith(b'{"device"')]
    # Each adapter is announced before it is tried, so a crash still names it.
    latest = {probe.device.index: probe for probe in (from_message(line, AdapterProbe) for line in lines)}
    if latest:
        return list(latest.values())
    if child.returncode:
        return "wgpu failed: " + child.stderr.decode(errors="replace").strip().rpartition("\n")[2]
    return (
        "wgpu found no adapter; install a Vulkan driver (on Debian, mesa-vulkan-drivers has a software one)"
    )


def _try_adapter(adapter: Any, index: int) -> AdapterProbe:
    probe = AdapterProbe(describe(adapter, index))
    requested = {name: min(_MAX_BYTES, adapter.limits[name]) for name in _LIMITS}
    try:
        probe = msgspec.structs.replace(probe, limits=tuple(Limit(*item, None) for item in requested.items()))
        device = adapter.request_device_sync(required_limits=requested)
        limits = tuple(Limit(name, value, device.limits[name]) for name, value in requested.items())
        probe = msgspec.structs.replace(probe, limits=limits)
        granted = device.limits["max-buffer-size"]
        sizes = (2**20, min(granted, _MAX_BYTES // 2), granted + 4)
        return msgspec.structs.replace(
            probe,
            round_trip=_round_trip(device),
            allocations=tuple(_allocate(device, size) for size in sizes),
            transfers=_transfers(device, min(_TRANSFER_BYTES, granted)),
        )
    except Exception as error:
        return msgspec.structs.replace(probe, error=_last_line(error))


def _round_trip(device: Any) -> bool:
    data = os.urandom(2**16)
    first, second = (device.create_buffer(size=len(data), usage=_USAGE) for _ in range(2))
    device.queue.write_buffer(first, 0, data)
    encoder = device.create_command_encoder()
    encoder.copy_buffer_to_buffer(first, 0, second, 0, len(data))
    device.queue.submit([encoder.finish()])
    return bytes(device.queue.read_buffer(second)) == data


def _allocate(device: Any, size: int) -> Allocation:
    try:
        buffer = device.create_buffer(size=size, usage=_USAGE)
        # Drivers allocate lazily, so it counts only once its far end holds data.
        device.queue.write_buffer(buffer, size - 4, b"tail")
        holds = bytes(device.queue.read_buffer(buffer, size - 4, 4)) == b"tail"
        buffer.destroy()
    except Exception as error:
        return Allocation(size, succeeded=False, error=_last_line(error))
    return Allocation(size, holds, None if holds else "its last bytes did not read back")


def _transfers(device: Any, size: int) -> tuple[Transfer, ...]:
    buffer, data = device.create_buffer(size=size, usage=_USAGE), memoryview(os.urandom(size))

    def upload(count: int) -> None:
        device.queue.write_buffer(buffer, 0, data[:count])
        wait_for(device)

    copies: dict[str, Callable[[int], object]] = {
        "h2d": upload,
        "d2h": lambda n: device.queue.read_buffer(buffer, 0, n),
    }
    found = []
    for direction, copy in copies.items():
        latency, whole = _median_seconds(copy, 4, 21), _median_seconds(copy, size, 5)
        found.append(Transfer(direction, latency, size / (whole - latency) if whole > latency else None))
    return tuple(found)


def _median_seconds(copy: Callable[[int], object], size: int, repeats: int) -> float:
    times = []
    for _ in range(repeats + 1):
        began = time.perf_counter()
        copy(size)
        times.append(time.perf_counter() - began)
    return statistics.median(times[1:])


def _last_line(error: Exception) -> str:
    return str(error).strip().rpartition("\n")[2].strip() or type(error).__name__


def _main() -> None:
    import wgpu  # type: ignore[import-not-found, import-untyped, unused-ignore]

    for index, adapter in enumerate(wgpu.gpu.enumerate_adapters_sync()):
        announced = AdapterProbe(describe(adapter, index), error="the driver crashed during the test")
        print(to_message(announced), flush=True)
        print(to_message(_try_adapter(adapter, index)), flush=True)


if __name__ == "__main__":
    _main()
