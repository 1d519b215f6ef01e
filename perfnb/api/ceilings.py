"""Adding the ceilings of its device to a measurement that states its work."""

from msgspec.structs import replace

from perfnb.model.ceilings import Ceilings
from perfnb.model.gpu import GpuDevice
from perfnb.model.measurement import Measurement
from perfnb.timing.lock import timing_turn


def with_ceilings(measurement: Measurement) -> Measurement:
    """Add the device's peak rates, if this process did the timing and both the flops and bytes are given."""
    works = map(measurement.options.work_of, range(len(measurement.variants)))
    is_stated = any(work.flops and work.bytes_moved for work in works)
    if not (is_stated and measurement.machine) or measurement.revisions or measurement.interrupted:
        return measurement
    found = _measure(measurement)
    if isinstance(found, str):
        return replace(measurement, notes=(*measurement.notes, f"There is no roofline: {found}."))
    return replace(measurement, ceilings=found)


def _measure(measurement: Measurement) -> Ceilings | str:
    from perfnb.collect.ceilings.measuring import ceilings_of

    devices: set[GpuDevice | None] = set()
    for variant in measurement.variants:
        trace = variant.gpu
        used = {event.device for event in trace.events if event.kind != "sync"} if trace else set()
        found = [device for device in trace.devices if device.index in used] if trace else []
        if not found and (variant.kernel_timing or used):
            return "no GPU trace shows which device did the work"
        devices.update(found or [None])
    if len(devices) > 1:
        return "the work ran on more than one device"
    with timing_turn(lambda: None):
        return ceilings_of(devices.pop())
