"""How to save wgpu's objects. Buffers are copied on the device; devices and pipelines are shared."""

from typing import Any

from perfnb.collect.gpu.webgpu import backend
from perfnb.collect.gpu.webgpu.copying import Copier, copier_for, own_buffers
from perfnb.state.slots import Slot, Watched
from perfnb.state.visitor import Rule, Visitor, blocked, shared, through


class _Buffer(Slot):
    __slots__ = ("_copier", "is_data")

    def __init__(self, target: Any, copier: Copier) -> None:
        super().__init__(target)
        self._copier = copier
        self.is_data = not target.usage & backend.MAP_READ  # a staging buffer only repeats another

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
        self._copier.copy(state, self.target)


def _writes(item: Any) -> tuple[int, object]:
    return backend.host_writes.get(item, 0), getattr(item, "map_state", None)


def _buffer(value: Any, visit: Visitor) -> None:
    copier = copier_for(value._device)
    if copier.can_copy(value):
        visit.save(_Buffer(value, copier))
    elif value.usage & backend.QUERY_RESOLVE:
        visit.block("a wgpu buffer that cannot be copied (give it COPY_SRC and COPY_DST usage)")
    else:  # no shader can write to it, so every write passes the collector
        visit.save(
            Watched(value, _writes, "a wgpu buffer that is mapped, or lacks COPY_SRC or COPY_DST usage,")
        )


def _texture(value: Any, visit: Visitor) -> None:
    if value.usage & (backend.TEXTURE_STORAGE | backend.TEXTURE_RENDER_TARGET):
        visit.block("a wgpu texture that shaders can write")
    else:
        visit.save(Watched(value, _writes, "a wgpu texture"))


def _bind_groups() -> Rule:
    """A bind group does not say what it binds, so it may reach whatever a shader can write on its device."""
    searched: set[int] = set()

    def rule(value: Any, visit: Visitor) -> None:
        if id(value._device) in searched:
            return
        searched.add(id(value._device))
        for item in backend.live_objects("GPUBuffer", "GPUTexture"):
            is_buffer = hasattr(item, "map_state")
            writable = item.usage & (backend.STORAGE if is_buffer else backend.TEXTURE_STORAGE)
            if writable and item._device is value._device and item not in own_buffers:
                described = f"a buffer of {item.size:,} bytes" if is_buffer else "a texture"
                visit.reveal(item, item.label or described)

    return rule


def wgpu_rule(keys: list[str]) -> Rule:
    rules: dict[str, Rule] = {
        "wgpu.GPUBuffer": _buffer,
        "wgpu.GPUTexture": _texture,
        "wgpu.GPUTextureView": through("texture"),
        "wgpu.GPUBindGroup": _bind_groups(),
        "wgpu.GPUCommandsMixin": blocked("a wgpu encoder, which can be used only once"),
        "wgpu.GPUCommandBuffer": blocked("a wgpu command buffer, which can be submitted only once"),
        "wgpu.GPUCanvasContext": blocked("a canvas"),
    }
    return next((rules[key] for key in keys if key in rules), shared)
