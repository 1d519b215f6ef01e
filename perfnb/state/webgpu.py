"""Copying and comparing buffers on the device, through WebGPU's public interface.

Storage buffers go through a compute shader, which needs neither COPY_SRC nor COPY_DST. Submitting
a destroyed buffer aborts the whole process, so nothing is submitted before ``can_copy`` has said yes.
"""

import weakref
from collections.abc import Callable
from typing import Any

# Usage flags, as the WebGPU specification numbers them.
MAP_READ, COPY_SRC, COPY_DST, STORAGE, QUERY_RESOLVE = 0x1, 0x4, 0x8, 0x80, 0x200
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


def _usable(buffer: Any) -> int:
    return int(buffer.size) & ~3  # no operation can reach a last, partial word


class Copier:
    def __init__(self, device: Any, wait_for: Callable[[Any], None]) -> None:
        self._device, self._wait_for = device, wait_for
        kinds = ("read-only-storage", "storage", "storage")
        entries = [
            {"binding": i, "visibility": _COMPUTE_STAGE, "buffer": {"type": k}} for i, k in enumerate(kinds)
        ]
        self._layout = device.create_bind_group_layout(entries=entries)
        self._pipelines: dict[str, Any] = {}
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
            if usage & COPY_DST and usage & (COPY_SRC | MAP_READ):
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
        buffer = self._device.create_buffer(label="perfnb", size=size, usage=_OWN_USAGE)
        own_buffers.add(buffer)
        return buffer

    def _bind(self, source: Any, target: Any, offset: int, size: int) -> Any:
        ranges = ((source, offset, size), (target, offset, size), (self._flag, 0, 4))
        entries = [
            {"binding": index, "resource": {"buffer": buffer, "offset": start, "size": length}}
            for index, (buffer, start, length) in enumerate(ranges)
        ]
        return self._device.create_bind_group(layout=self._layout, entries=entries)

    def _dispatch(self, encoder: Any, entry_point: str, source: Any, target: Any) -> None:
        device = self._device
        if entry_point not in self._pipelines:
            self._pipelines[entry_point] = device.create_compute_pipeline(
                layout=device.create_pipeline_layout(bind_group_layouts=[self._layout]),
                compute={"module": device.create_shader_module(code=_SHADER), "entry_point": entry_point},
            )
        compute = encoder.begin_compute_pass()
        compute.set_pipeline(self._pipelines[entry_point])
        for offset in range(0, _usable(source), self._chunk):
            size = min(self._chunk, _usable(source) - offset)
            compute.set_bind_group(0, self._bind(source, target, offset, size))
            compute.dispatch_workgroups(-(-size // 4 // _WORDS_PER_GROUP))
        compute.end()
