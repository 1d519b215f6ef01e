"""What perfnb needs to know about wgpu's objects. Nothing here imports wgpu."""

import gc
import sys
import weakref
from typing import Any

from perfnb.model.gpu import GpuDevice

BACKEND = "wgpu.backends.wgpu_native"

# Usage flags, as the WebGPU specification numbers them.
MAP_READ, MAP_WRITE, COPY_SRC, COPY_DST, STORAGE, QUERY_RESOLVE = 0x1, 0x2, 0x4, 0x8, 0x80, 0x200
TEXTURE_STORAGE, TEXTURE_RENDER_TARGET = 0x8, 0x10

_SOFTWARE_NAMES = ("llvmpipe", "lavapipe", "softpipe", "swiftshader", "basic render")

host_writes: weakref.WeakKeyDictionary[Any, int] = weakref.WeakKeyDictionary()
"""How often traced runs have copied into each buffer or texture. It watches those that cannot be read."""

_devices: weakref.WeakSet[Any] = weakref.WeakSet()


def api() -> Any:
    """The module that holds the native backend's classes, or ``None`` until it has been imported."""
    module = sys.modules.get(f"{BACKEND}._api")
    return module if hasattr(module, "GPUQueue") else None


def live_objects(*class_names: str) -> list[Any]:
    """wgpu keeps no list of its objects, so ask the garbage collector."""
    classes = {getattr(api(), name) for name in class_names}
    return sorted(
        (item for item in gc.get_objects() if type(item) in classes and "_uid" in vars(item)), key=uid
    )


def live_devices() -> list[Any]:
    if api().GPUDevice._ot.counts.get("GPUDevice", 0) != len(_devices):
        _devices.update(live_objects("GPUDevice"))
    return sorted(_devices, key=uid)


def uid(item: Any) -> int:
    return int(item._uid)


def describe(adapter: Any, index: int) -> GpuDevice:
    info = adapter.info
    name = str(info["device"])
    software = info["adapter_type"] == "CPU" or any(word in name.lower() for word in _SOFTWARE_NAMES)
    driver = str(info["description"]) or None
    return GpuDevice(
        index, name, f"wgpu on {info['backend_type']}", "software" if software else "physical", driver
    )


def wait_for(device: Any) -> None:
    device.queue.submit([])  # staged writes go nowhere until something is submitted
    device._poll(block=True)  # the public wait goes through another thread, and adds up to a millisecond
