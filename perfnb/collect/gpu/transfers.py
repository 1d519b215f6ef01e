"""Adding up the bytes that are copied to and from GPUs, cheaply enough to stay on across cells."""

from __future__ import annotations

import sys
from collections.abc import Iterable
from typing import NamedTuple, Protocol

from perfnb.collect.gpu.imports import CUDA_MODULES, WEBGPU_MODULE, ImportWatch
from perfnb.model.gpu import Direction


class Transfers(NamedTuple):
    h2d_bytes: int
    d2h_bytes: int


class CopySource(Protocol):
    def take_copies(self) -> Iterable[tuple[Direction | None, int | None]] | str:
        """The direction and size of each copy since the last call, or why they are not known."""

    def close(self) -> None: ...


class TransferWatch:
    """Counts GPU copies until ``close``, for each GPU library that is or becomes imported."""

    def __init__(self) -> None:
        self._sources: dict[bool, CopySource | None] = {}
        names = {WEBGPU_MODULE, *CUDA_MODULES}
        loaded = names & sys.modules.keys()
        self._imports = ImportWatch(names - loaded, self._imported)
        for name in loaded:
            self._imported(name)

    def take(self) -> Transfers | str | None:
        """The bytes copied since the last call: ``None`` if no GPU is in use, or why they are unknown."""
        taken = [source.take_copies() for source in self._sources.values() if source]
        totals: dict[Direction | None, int] = {}
        for copies in taken:
            if isinstance(copies, str):
                return copies
            for direction, size in copies:
                totals[direction] = totals.get(direction, 0) + (size or 0)
        return Transfers(totals.get("h2d", 0), totals.get("d2h", 0)) if taken else None

    def close(self) -> None:
        self._imports.close()
        for source in filter(None, self._sources.values()):
            source.close()

    def _imported(self, name: str) -> None:
        is_wgpu = name == WEBGPU_MODULE
        if not self._sources.get(is_wgpu):
            self._sources[is_wgpu] = _wgpu_copies() if is_wgpu else _cuda_copies()


def _wgpu_copies() -> CopySource | None:
    from perfnb.collect.gpu.webgpu.copies import start_counting

    return start_counting()


def _cuda_copies() -> CopySource | None:
    from perfnb.collect.gpu.cuda.copies import start_counting

    return start_counting()
