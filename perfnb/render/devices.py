"""Devices and their probes, as text."""

from collections.abc import Iterator

from perfnb.model.gpu import GpuDevice, GpuLoad
from perfnb.model.probe import AdapterProbe, ProbeResult
from perfnb.model.units import format_bytes, format_seconds

DIRECTIONS = {
    "h2d": "host to device",
    "d2h": "device to host",
    "d2d": "device to device",
    "h2h": "host to host",
}
_SOURCES = {"physical": "physical", "software": "software adapter", "imported": "from an imported trace"}


def device_text(device: GpuDevice) -> str:
    memory = device.memory_bytes and format_bytes(device.memory_bytes)
    details = (_SOURCES[device.source], device.api, device.driver and f"driver {device.driver}", memory)
    return f"{device.name} ({', '.join(str(detail) for detail in details if detail)})"


def load_text(load: GpuLoad | None) -> str:
    """What disturbed the GPU, as a clause. Empty if nothing did."""
    if load is None:
        return ""
    others = f"{load.others:,} other {'process' if load.others == 1 else 'processes'} worked on the GPU"
    throttled = f"the GPU's clock was throttled by {' and '.join(load.throttles)}"
    return " and ".join([others] * bool(load.others) + [throttled] * bool(load.throttles))


def probe_lines(result: ProbeResult) -> Iterator[str]:
    for adapter in result.adapters:
        yield device_text(adapter.device)
        yield from (f"  {line}" for line in _adapter_lines(adapter))
    yield from (f"{api} not measured: {cause}" for api, cause in result.unavailable.items())


def _adapter_lines(adapter: AdapterProbe) -> Iterator[str]:
    for limit in adapter.limits:
        granted = "refused" if limit.granted is None else f"granted {limit.granted:,}"
        yield f"limit {limit.name}: requested {limit.requested:,}, {granted}"
    if adapter.round_trip is not None:
        yield f"round trip: {'ok' if adapter.round_trip else 'FAILED, the data came back changed'}"
    for attempt in adapter.allocations:
        yield (
            f"allocation of {attempt.bytes:,} bytes: "
            f"{'ok' if attempt.succeeded else f'failed ({attempt.error})'}"
        )
    for transfer in adapter.transfers:
        speed = (
            f"{format_bytes(transfer.bytes_per_second)}/s" if transfer.bytes_per_second else "not measured"
        )
        yield (
            f"{DIRECTIONS[transfer.direction]}: latency {format_seconds(transfer.latency_seconds)}, "
            f"bandwidth {speed}"
        )
    if adapter.transfers and adapter.device.source == "software":
        yield "these are copies within main memory, and say nothing of a real bus"
    if adapter.error:
        yield f"stopped: {adapter.error}"
