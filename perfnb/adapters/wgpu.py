"""wgpu: buffers, which are copied on the device, textures, and waiting. Devices and pipelines are shared."""

import gc
import sys
import weakref
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from functools import partial
from typing import Any

from perfnb.adapters import Adapter
from perfnb.adapters._wgpu_guard import guard_kept, kept
from perfnb.adapters._wgpu_types import watch_writes, word_types
from perfnb.model.gpu import GpuDevice
from perfnb.model.reasons import MemoryKind
from perfnb.state import webgpu, wgpu_notes
from perfnb.state.buffers import Access
from perfnb.state.freezer import Freezer, unknown
from perfnb.state.layout import entries
from perfnb.state.nodes import RAW, Grid, Keyed, Unknown
from perfnb.state.patching import Method, shadow
from perfnb.state.sizes import Size
from perfnb.state.slots import (
    Guarded,
    Slot,
)
from perfnb.state.visitor import Rule, Visitor, blocked, shared, through
from perfnb.state.wgpu_notes import api as api

_SOFTWARE_NAMES = ("llvmpipe", "lavapipe", "softpipe", "swiftshader", "basic render")

host_writes: weakref.WeakKeyDictionary[Any, int] = weakref.WeakKeyDictionary()
"""How often traced runs have copied into each buffer or texture, to detect changes in unreadable ones."""

_devices: weakref.WeakSet[Any] = weakref.WeakSet()
_copiers: weakref.WeakValueDictionary[int, webgpu.Copier] = weakref.WeakValueDictionary()


# What wgpu does not make public. The collector of its events uses these too.


def _live_objects(*class_names: str) -> list[Any]:
    """Find the live objects through the garbage collector, since wgpu keeps no list of them."""
    classes = {getattr(api(), name) for name in class_names}
    return sorted(
        (item for item in gc.get_objects() if type(item) in classes and "_uid" in vars(item)), key=uid
    )


def live_devices() -> list[Any]:
    if api() and api().GPUDevice._ot.counts.get("GPUDevice", 0) != len(_devices):
        _devices.update(_live_objects("GPUDevice"))
    return sorted(_devices, key=uid)


def uid(item: Any) -> int:
    return int(item._uid)


def device_of(item: Any) -> Any:
    return item._device


def allocated_bytes(item: Any) -> int:
    return int(item._nbytes)


def mapped_offset(buffer: Any) -> int:
    return int(buffer._mapped_status[0])


def on_release(undo: ExitStack, callback: Callable[[int], None]) -> None:
    """Until ``undo`` closes, call back with the ``uid`` of each object that is released."""

    def wrap(original: Method) -> Method:
        def release(item: Any) -> Any:
            callback(getattr(item, "_uid", -1))
            return original(item)

        return release

    shadow(undo, api().GPUObjectBase, "_release", wrap)


def describe(adapter: Any, index: int) -> GpuDevice:
    info = adapter.info
    name = str(info["device"])
    software = info["adapter_type"] == "CPU" or any(word in name.lower() for word in _SOFTWARE_NAMES)
    driver = str(info["description"]) or None
    return GpuDevice(
        index, name, f"wgpu on {info['backend_type']}", "software" if software else "physical", driver
    )


def timestamp_period(device: Any) -> float:
    """The nanoseconds in one tick of its timestamps."""
    return float(api().libf.wgpuQueueGetTimestampPeriod(device.queue._internal))


def wait_for(device: Any) -> None:
    device.queue.submit([])  # staged writes go nowhere until something is submitted
    device._poll(block=True)  # the public wait goes through another thread, and adds up to a millisecond


# Saving.


def _copier_for(buffer: Any) -> webgpu.Copier:
    """The copier for a buffer's device, shared for as long as some check holds it."""
    device = device_of(buffer)
    copier = _copiers.get(id(device))
    if copier is None:
        copier = _copiers[id(device)] = webgpu.Copier(device, wait_for)
    return copier


class _Buffer(Slot):
    __slots__ = ("_copier", "is_data")
    obstacle_memory = MemoryKind.DEVICE

    def __init__(self, target: Any, copier: webgpu.Copier) -> None:
        super().__init__(target)
        self._copier = copier
        # A staging buffer only repeats another, and one that only shaders can read holds their parameters.
        self.is_data = bool(target.usage & (webgpu.STORAGE | webgpu.COPY_SRC))

    @property
    def nbytes(self) -> int:
        return int(self.target.size)

    def read(self) -> Any:
        return self._copier.save(self.target)

    def holds(self, state: Any) -> bool:
        return self._copier.can_copy(self.target) and self._copier.same(self.target, state)

    def obstacle(self, state: Any) -> str | None:
        return None if self._copier.can_copy(self.target) else "a wgpu buffer, by mapping or destroying it,"

    def write(self, state: Any) -> None:
        self._copier.queue_copy(state, self.target)


def _writes(item: Any) -> tuple[int, object]:
    return host_writes.get(item, 0), getattr(item, "map_state", None)


def _keep(item: Any, visit: Visitor, what: str | None) -> None:
    if not visit.is_remade:
        kept[item] = what
    if what:
        visit.save(Guarded(item, _writes, what, MemoryKind.DEVICE))


def _buffer(value: Any, visit: Visitor) -> None:
    copier = _copier_for(value)
    if copier.can_copy(value):
        _keep(value, visit, None)
        visit.save(_Buffer(value, copier))
    elif value.usage & webgpu.QUERY_RESOLVE:
        visit.block(
            "a wgpu buffer that cannot be copied (give it COPY_SRC and COPY_DST usage)",
            memory=MemoryKind.DEVICE,
        )
    else:  # no shader can write to it, so every write passes the guard and the collector
        _keep(value, visit, "a wgpu buffer that is mapped, or lacks COPY_SRC or COPY_DST usage,")


def _texture(value: Any, visit: Visitor) -> None:
    if value.usage & (webgpu.TEXTURE_STORAGE | webgpu.TEXTURE_RENDER_TARGET):
        visit.block("a wgpu texture that shaders can write", memory=MemoryKind.DEVICE)
    else:
        _keep(value, visit, "a wgpu texture")


def _bind_group(value: Any, visit: Visitor) -> None:
    """It leads to what a shader can write through it. One that was made unseen may bind anything."""
    bound = wgpu_notes.bound_by(value)
    if bound is None:
        visit.block(
            "a wgpu bind group that was made before perfnb was imported (make it again)",
            memory=MemoryKind.DEVICE,
        )
        bound = _live_objects("GPUBuffer")
    for item in (getattr(each, "texture", each) for each in bound):
        is_buffer = hasattr(item, "map_state")
        writable = getattr(item, "usage", 0) & (webgpu.STORAGE if is_buffer else webgpu.TEXTURE_STORAGE)
        if writable and item._device is value._device and item not in webgpu.own_buffers:
            visit.reveal(
                item, item.label or (f"a buffer of {item.size:,} bytes" if is_buffer else "a texture")
            )


# Reading and writing.


def _words(buffer: Any) -> Any:
    import numpy

    return numpy.frombuffer(_copier_for(buffer).to_host(buffer), "u4")


def _freeze_buffer(buffer: Any, freezer: Freezer) -> Any:
    freezer.reading(buffer.size)
    copier = _copier_for(buffer)  # held, so that it also serves the reading
    if not copier.can_copy(buffer):
        return Unknown("wgpu buffer without STORAGE or copy usage")
    return Keyed(RAW, {"words": Grid(_words(buffer), "uint32"), "types": Grid(word_types(buffer), "uint8")})


def _get(buffer: Any) -> Any:
    words = _words(buffer)
    return words.view("f4") if webgpu.look_like_floats(words).sum() >= 0.9 * (words != 0).sum() else words


def _put(buffer: Any, new: Any) -> None:
    copier = _copier_for(buffer)
    twin = copier.save(buffer)  # the buffer itself may lack COPY_DST
    device_of(buffer).queue.write_buffer(twin, 0, sys.modules["numpy"].ascontiguousarray(new))
    copier.copy(twin, buffer)


def _access(buffer: Any) -> Access | None:
    if not buffer.usage & (webgpu.STORAGE | webgpu.MAP_READ):
        return None
    return Access(partial(_get, buffer), partial(_put, buffer), buffer.size)


class Wgpu(Adapter):
    dependencies = ("_cffi_backend", "cffi", "pycparser")
    rules = {
        "wgpu.GPUBuffer": _buffer,
        "wgpu.GPUTexture": _texture,
        "wgpu.GPUTextureView": through("texture"),
        "wgpu.GPUBindGroup": _bind_group,
        "wgpu.GPURenderBundle": blocked("a wgpu render bundle, which does not tell what it binds"),
        "wgpu.GPUCommandsMixin": blocked("a wgpu encoder, which can be used only once"),
        "wgpu.GPUCommandBuffer": blocked("a wgpu command buffer, which can be submitted only once"),
        "wgpu.GPUCanvasContext": blocked("a canvas"),
    }
    sizes = entries("wgpu", "GPUBuffer GPUTexture", lambda item: Size(device_bytes=allocated_bytes(item)))
    finalizers_are_harmless = True
    worker_modules = ("wgpu.",)
    survives_fork = False
    converters = {"wgpu.GPUBuffer": _freeze_buffer, "wgpu.GPUTexture": unknown("wgpu texture")}
    is_result = {"wgpu.GPUBuffer": True, "wgpu.GPUTexture": True, "wgpu.GPUObjectBase": False}
    buffers = {"wgpu.GPUBuffer": _access}

    def default_rule(self, cls: type) -> Rule:
        return shared

    def before_run(self, undo: ExitStack) -> None:
        if api():
            watch_writes(undo)

    def guard(self, undo: ExitStack, stop: Callable[[str], None]) -> None:
        if api():
            guard_kept(undo, stop)

    def waiters(self) -> list[Callable[[], None]]:
        return [partial(wait_for, device) for device in live_devices()]

    def traits(self, value: Any) -> list[object]:
        has_code = api() and isinstance(value, api().GPUShaderModule | api().GPUPipelineBase)
        layout = [getattr(value, name, None) for name in ("size", "usage", "format")]
        return layout + (wgpu_notes.code_of(value) if has_code else [])

    def describe_devices(self) -> Iterator[str]:
        if api():
            yield self.library.__version__
            yield from sorted({str(describe(device.adapter, 0)) for device in live_devices()})
            if any("timestamp-query" in device.features for device in live_devices()):
                yield "timestamps"  # a search may then rank by another clock

    def made_from_now(self) -> Callable[[Any], bool]:
        devices = live_devices()
        mark = uid(devices[0].create_command_encoder()) if devices else -1
        return lambda item: uid(item) > mark
