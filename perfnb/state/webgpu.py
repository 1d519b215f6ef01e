"""Copying and comparing buffers on the device, through WebGPU's public interface.

Storage buffers go through a compute shader, which needs neither COPY_SRC nor COPY_DST. Submitting
a destroyed buffer aborts the whole process, so nothing is submitted before ``can_copy`` has said yes.
"""

import weakref
from collections.abc import Callable
from typing import Any

from perfnb.state.wgpu_notes import OWN_LABEL

# Usage flags, as the WebGPU specification numbers them.
MAP_READ, COPY_SRC, COPY_DST, UNIFORM, STORAGE, QUERY_RESOLVE = 0x1, 0x4, 0x8, 0x40, 0x80, 0x200
TEXTURE_STORAGE, TEXTURE_RENDER_TARGET = 0x8, 0x10

_SHADER = """
@group(0) @binding(0) var<storage, read> original: array<u32>;
@group(0) @binding(1) var<storage, read_write> twin: array<u32>;
@group(0) @binding(2) var<storage, read_write> differs: atomic<u32>;

@compute @workgroup_size(64)
fn copy(@builtin(global_invocation_id) id: vec3<u32>, @builtin(num_workgroups) groups: vec3<u32>) {
    for (var i = id.x; i < arrayLength(&twin); i += groups.x * 64u) { twin[i] = original[i]; }
}

@compute @workgroup_size(64)
fn compare(@builtin(global_invocation_id) id: vec3<u32>, @builtin(num_workgroups) groups: vec3<u32>) {
    for (var i = id.x; i < arrayLength(&twin); i += groups.x * 64u) {
        if (twin[i] != original[i]) { atomicStore(&differs, 1u); }
    }
}
"""
_MAX_CHUNK_BYTES = 2**26
_WORDS_PER_GROUP = 64 * 16
_COMPUTE_STAGE = 0x4
_OWN_USAGE = STORAGE | COPY_SRC | COPY_DST

own_buffers: weakref.WeakSet[Any] = weakref.WeakSet()
"""perfnb's copies, which are no part of the user's state."""


def look_like_floats(words: Any) -> Any:
    """A mask of the 32-bit words that, read as floats, lie from 1e-30 to 1e30 or are -0.0."""
    exponent = (words >> 23) & 0xFF
    return (exponent > 27) & (exponent < 227) | (words == 1 << 31)


def _uniform_shader(size: int) -> str:
    """Copies a uniform buffer, in which an array's elements take 16 bytes each."""
    words = size // 4
    kind = f"array<vec4u, {words // 4}>" if words > 3 else f"vec{words}u" if words > 1 else "u32"
    word = "original[i / 4u][i % 4u]" if words > 3 else "original[i]" if words > 1 else "original"
    return f"""
    @group(0) @binding(0) var<uniform> original: {kind};
    @group(0) @binding(1) var<storage, read_write> twin: array<u32>;
    @compute @workgroup_size(1) fn copy() {{ for (var i = 0u; i < {words}u; i++) {{ twin[i] = {word}; }} }}
    """


def _usable(buffer: Any) -> int:
    return int(buffer.size) & ~3  # no operation can reach a last, partial word


class Copier:
    def __init__(self, device: Any, wait_for: Callable[[Any], None]) -> None:
        self._device, self._wait_for = device, wait_for
        self._layout = self._new_layout("read-only-storage", "storage", "storage")
        self._uniform_layout = self._new_layout("uniform", "storage")
        self._pipelines: dict[tuple[str, str], Any] = {}
        self._flag, self._spare = self._buffer(4), self._buffer(4)
        self._chunk = min(_MAX_CHUNK_BYTES, device.limits["max-storage-buffer-binding-size"]) & ~255

    def can_copy(self, buffer: Any) -> bool:
        """Whether the buffer is alive and unmapped, and its usage lets it be both read and written."""
        usage = buffer.usage
        if buffer.map_state != "unmapped" or not _usable(buffer):
            return False
        try:
            if usage & STORAGE:
                self._bind(buffer, self._spare, 0, 4)
                return True
            if usage & COPY_DST and (usage & (COPY_SRC | MAP_READ) or self._fits_uniform(buffer)):
                # wgpu has no "is destroyed". An unaligned write is always refused, and the reason tells.
                self._device.queue.write_buffer(buffer, 0, b"\0")
        except Exception as error:
            return not usage & STORAGE and "COPY_BUFFER_ALIGNMENT" in str(error)
        return False

    def save(self, buffer: Any) -> Any:
        """A new buffer with the same contents. Raises MemoryError where the device has no room."""
        try:
            saved = self._buffer(_usable(buffer))
        except Exception as error:
            raise MemoryError(str(error)) from None
        if buffer.usage & STORAGE or buffer.usage & COPY_SRC:
            self.copy(buffer, saved)
        elif buffer.usage & UNIFORM:
            self._copy_uniform(buffer, saved)
        else:
            buffer.map_sync(MAP_READ, 0, _usable(buffer))
            self._device.queue.write_buffer(saved, 0, buffer.read_mapped())
            buffer.unmap()
        return saved

    def copy(self, source: Any, target: Any) -> None:
        self.queue_copy(source, target)
        self._wait_for(self._device)

    def queue_copy(self, source: Any, target: Any) -> None:
        encoder = self._device.create_command_encoder()
        if source.usage & COPY_SRC and target.usage & COPY_DST:
            encoder.copy_buffer_to_buffer(source, 0, target, 0, _usable(source))
        else:
            self._dispatch(encoder, "copy", source, target)
        self._device.queue.submit([encoder.finish()])

    def same(self, buffer: Any, saved: Any) -> bool:
        current = buffer if buffer.usage & STORAGE else self.save(buffer)
        encoder = self._device.create_command_encoder()
        encoder.clear_buffer(self._flag)
        self._dispatch(encoder, "compare", current, saved)
        self._device.queue.submit([encoder.finish()])
        return not any(self._device.queue.read_buffer(self._flag))

    def to_host(self, buffer: Any) -> memoryview:
        data: memoryview = self._device.queue.read_buffer(self.save(buffer))
        return data

    def _buffer(self, size: int) -> Any:
        buffer = self._device.create_buffer(label=OWN_LABEL, size=size, usage=_OWN_USAGE)
        own_buffers.add(buffer)
        return buffer

    def _bind(self, source: Any, target: Any, offset: int, size: int) -> Any:
        ranges = ((source, offset, size), (target, offset, size), (self._flag, 0, 4))
        entries = [
            {"binding": index, "resource": {"buffer": buffer, "offset": start, "size": length}}
            for index, (buffer, start, length) in enumerate(ranges)
        ]
        return self._device.create_bind_group(layout=self._layout, entries=entries)

    def _new_layout(self, *kinds: str) -> Any:
        entries = [
            {"binding": i, "visibility": _COMPUTE_STAGE, "buffer": {"type": k}} for i, k in enumerate(kinds)
        ]
        return self._device.create_bind_group_layout(label=OWN_LABEL, entries=entries)

    def _begin_pass(self, encoder: Any, code: str, entry_point: str, layout: Any) -> Any:
        device = self._device
        if (code, entry_point) not in self._pipelines:
            self._pipelines[code, entry_point] = device.create_compute_pipeline(
                layout=device.create_pipeline_layout(bind_group_layouts=[layout]),
                compute={"module": device.create_shader_module(code=code), "entry_point": entry_point},
            )
        compute = encoder.begin_compute_pass()
        compute.set_pipeline(self._pipelines[code, entry_point])
        return compute

    def _fits_uniform(self, buffer: Any) -> bool:
        """Whether a shader can read all of it as one vector, or as an array of them."""
        size, limit = _usable(buffer), self._device.limits["max-uniform-buffer-binding-size"]
        return bool(buffer.usage & UNIFORM) and size <= min(limit, 2**16) and (size < 16 or size % 16 == 0)

    def _copy_uniform(self, source: Any, target: Any) -> None:
        device, layout, size = self._device, self._uniform_layout, _usable(source)
        encoder = device.create_command_encoder()
        compute = self._begin_pass(encoder, _uniform_shader(size), "copy", layout)
        entries = [
            {"binding": index, "resource": {"buffer": buffer, "offset": 0, "size": size}}
            for index, buffer in enumerate((source, target))
        ]
        compute.set_bind_group(0, device.create_bind_group(layout=layout, entries=entries))
        compute.dispatch_workgroups(1)
        compute.end()
        device.queue.submit([encoder.finish()])
        self._wait_for(device)

    def _dispatch(self, encoder: Any, entry_point: str, source: Any, target: Any) -> None:
        compute = self._begin_pass(encoder, _SHADER, entry_point, self._layout)
        for offset in range(0, _usable(source), self._chunk):
            size = min(self._chunk, _usable(source) - offset)
            compute.set_bind_group(0, self._bind(source, target, offset, size))
            compute.dispatch_workgroups(-(-size // 4 // _WORDS_PER_GROUP))
        compute.end()
