"""Whether other processes used a CUDA device, or its clock was throttled, while code was being timed."""

import os
import time
from contextlib import suppress
from importlib import import_module
from typing import Any

from perfnb.collect.gpu.cuda.driver import CudaError, Driver, load_driver
from perfnb.model.gpu import GpuLoad

_LOOK_SECONDS = 0.2
_PCI_ATTRIBUTES = (50, 33, 34)  # the domain, the bus and the device
# Not an idle device, nor a clock that was set on purpose.
_THROTTLES = {
    0x4: "its power limit",
    0x8: "its hardware",
    0x20: "heat",
    0x40: "heat",
    0x80: "its power supply",
}


class LoadWatch:
    """Asks NVML between samples. It stays idle in a process that has no CUDA context."""

    def __init__(self) -> None:
        self._nvml: Any = None
        self._handles: list[Any] | None = None
        self._since_us = 0
        self._next_look = 0.0
        self._others = 0
        self._throttles: set[str] = set()
        self._gap = ""

    def look(self) -> None:
        """Read the devices' state. Call it just after a sample that used a device."""
        if self._handles is None:
            self._since_us, self._handles = time.time_ns() // 1000, self._open()
        if time.monotonic() >= self._next_look:
            self._ask()
            self._next_look = time.monotonic() + _LOOK_SECONDS

    def result(self) -> GpuLoad | None:
        """The load that was seen, or ``None`` if no CUDA device was timed."""
        if not (self._handles or self._gap):
            return None
        self._ask()
        return GpuLoad(self._others, tuple(sorted(self._throttles)), self._gap)

    def close(self) -> None:
        nvml, self._nvml, self._handles = self._nvml, None, None
        if nvml:
            with suppress(nvml.NVMLError):
                nvml.nvmlShutdown()  # it counts its users, so the notebook's own use goes on

    def _open(self) -> list[Any]:
        driver = load_driver()
        try:
            if isinstance(driver, str) or not (
                devices := sorted({each.device for each in driver.contexts()})
            ):
                return []
            nvml = import_module("pynvml")
            addresses = [_address(driver, device) for device in devices]
        except ImportError:
            self._gap = "nvidia-ml-py is not installed"
            return []
        except CudaError as error:
            self._gap = str(error)
            return []
        try:
            nvml.nvmlInit()
            self._nvml = nvml
            return list(map(nvml.nvmlDeviceGetHandleByPciBusId, addresses))
        except nvml.NVMLError as error:
            self._gap = f"NVML answered {error}"
            return []

    def _ask(self) -> None:
        for handle in self._handles or ():
            for question in (self._ask_for_throttles, self._ask_for_others):
                try:
                    question(handle)
                except self._nvml.NVMLError as error:
                    self._gap = f"NVML answered {error}"

    def _ask_for_throttles(self, handle: Any) -> None:
        try:
            reasons = self._nvml.nvmlDeviceGetCurrentClocksEventReasons(handle)
        except self._nvml.NVMLError_FunctionNotFound:  # an older driver
            reasons = self._nvml.nvmlDeviceGetCurrentClocksThrottleReasons(handle)
        self._throttles.update(cause for bit, cause in _THROTTLES.items() if reasons & bit)

    def _ask_for_others(self, handle: Any) -> None:
        """Find other processes that use a device.

        An idle context counts only if NVML cannot report activity.
        """
        nvml = self._nvml
        present = [each.pid for each in nvml.nvmlDeviceGetComputeRunningProcesses(handle)]
        try:
            samples = nvml.nvmlDeviceGetProcessUtilization(handle, self._since_us)
            busy = list({each.pid for each in samples if each.smUtil})
        except nvml.NVMLError_NotFound:  # no samples since then
            busy = []
        except nvml.NVMLError:
            busy = present
        # In a container NVML gives the host's ids, and one of them is this process's.
        is_named = os.getpid() in present
        self._others = max(self._others, len(busy) - (os.getpid() in busy if is_named else 1))


def _address(driver: Driver, device: int) -> str:
    """A device's PCI address. NVML numbers devices in its own way, ignoring CUDA_VISIBLE_DEVICES."""
    return "{:08x}:{:02x}:{:02x}.0".format(*(driver.attribute(each, device) for each in _PCI_ATTRIBUTES))
