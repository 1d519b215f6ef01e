"""Counting wgpu's uploads and readbacks alone, with no waiting and no events."""

from typing import Any

from perfnb.adapters import wgpu
from perfnb.collect.gpu.webgpu.collector import Call, WgpuCollector
from perfnb.model.gpu import Direction, GpuEvent
from perfnb.state.patching import shadow


class WgpuCopies(WgpuCollector):
    def __init__(self) -> None:
        super().__init__(lambda: None)
        self._totals: dict[Direction, int] = {}

    def start(self) -> None:
        self._origin_ns = 0
        queue, buffer = wgpu.api().GPUQueue, wgpu.api().GPUBuffer
        for owner, name, watcher in (
            (queue, "write_buffer", self._write_buffer),
            (queue, "write_texture", self._write_texture),
            (queue, "read_buffer", self._read_buffer),
            (queue, "read_texture", self._read_texture),
            (buffer, "map_async", self._map),
            (buffer, "write_mapped", self._write_mapped),
        ):
            shadow(self._undo, owner, name, self._wrapper(watcher))

    def take_copies(self) -> list[tuple[Direction, int]] | str:
        totals, gap, self._totals, self._gap = self._totals, self._gap, {}, None
        return gap or list(totals.items())

    def close(self) -> None:
        self._undo.close()

    def _transfer(
        self, call: Call, name: str, direction: Direction, size: int, item: Any, offset: int | None
    ) -> None:
        self._totals[direction] = self._totals.get(direction, 0) + int(size)

    def _happened(self, call: Call, events: list[tuple[GpuEvent, Any]]) -> None:
        """Record a call's copies, ignoring its waits."""


def start_counting() -> WgpuCopies | None:
    """Start counting copies, or return ``None`` while wgpu's backend is only half imported."""
    if not wgpu.api():
        return None
    copies = WgpuCopies()
    copies.start()
    return copies
