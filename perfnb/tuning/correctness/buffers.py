"""Reading and writing the numbers in any library's array, as a flat NumPy array."""

from __future__ import annotations

import array
import sys
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from perfnb.collect.gpu.webgpu import backend
from perfnb.equivalence.library_shapes import look_like_floats
from perfnb.sandbox.snapshot import Snapshot
from perfnb.sandbox.walk import Root
from perfnb.state.layout import class_keys
from perfnb.state.slots import Watched
from perfnb.tuning.stage import Stage

Numbers = NDArray[Any]
Key = tuple[str, int]
"""The same for the same buffer in every configuration."""

_MAX_LIST_ITEMS = 1_000_000


class Access(NamedTuple):
    get: Callable[[], Numbers]
    """The result may be a view of the buffer itself."""
    put: Callable[[Numbers], object]
    device_bytes: int = 0


class Buffer(NamedTuple):
    target: Any
    root: Root
    access: Access
    changed: bool
    """By the stage's last checked run."""


def buffers_of(shared: Snapshot, stage: Stage) -> dict[Key, Buffer]:
    found = {("", index): buffer for index, buffer in _buffers(shared, stage.changed)}
    counts: dict[str, int] = {}
    for _, buffer in _buffers(stage.own, stage.own_changed):
        counts[buffer.root.label] = counts.get(buffer.root.label, 0) + 1
        found[buffer.root.label, counts[buffer.root.label]] = buffer
    return found


def _buffers(snapshot: Snapshot, changed: set[int]) -> Iterator[tuple[int, Buffer]]:
    for index in range(len(snapshot)):
        slot, root = snapshot.slot(index), snapshot.root(index)
        access = snapshot.saves(index) and not isinstance(slot, Watched) and _access(slot.target)
        # pandas keeps tables that describe its arrays, and never takes an output buffer.
        if access and not str(type(root.get()).__module__).startswith("pandas"):
            yield index, Buffer(slot.target, root, access, index in changed)


def _access(target: Any) -> Access | None:
    if isinstance(target, dict):  # most slots are names
        return None
    if isinstance(target, np.ndarray | bytearray | array.array):
        return _on_host(target)
    if type(target) is list:
        kinds = set(map(type, target)) if len(target) <= _MAX_LIST_ITEMS else set()
        if kinds == {float} or (kinds == {int} and max(map(abs, target)) < 2**62):
            return Access(
                partial(np.array, target), lambda new: target.__setitem__(slice(None), new.tolist())
            )
        return None
    keys = set(class_keys(type(target)))
    if "cupy.ndarray" in keys and target.dtype.kind in "biufc" and target.size:
        return Access(lambda: target.get().reshape(-1), partial(_put_cupy, target), target.nbytes)
    if "torch.Tensor" in keys and target.numel() and "bfloat" not in str(target.dtype):
        return Access(
            lambda: target.detach().cpu().numpy().reshape(-1),
            lambda new: target.data.copy_(sys.modules["torch"].from_numpy(new.reshape(target.shape))),
            0 if target.device.type == "cpu" else target.numel() * target.element_size(),
        )
    if "wgpu.GPUBuffer" in keys and target.usage & (backend.STORAGE | backend.MAP_READ):
        return Access(partial(_get_wgpu, target), partial(_put_wgpu, target), target.size)
    return None


def _on_host(target: Any) -> Access | None:
    def view() -> Numbers:  # made anew each time: a view that lived on would keep a bytearray from resizing
        items = np.asarray(target if isinstance(target, np.ndarray) else memoryview(target))
        is_bytes = items.dtype.kind in "VSmM" and items.flags.c_contiguous and not items.dtype.hasobject
        return items.reshape(-1).view("u1") if is_bytes else items

    if getattr(target, "typecode", "") in ("u", "w"):
        return None
    if not (view().size and view().flags.writeable and view().dtype.kind in "biufc"):
        return None
    return Access(lambda: view().reshape(-1), lambda new: np.copyto(view(), new.reshape(view().shape)))


def _put_cupy(target: Any, new: Numbers) -> None:
    cupy = sys.modules["cupy"]
    with target.device as device:
        if target.flags.c_contiguous:
            target.set(new.reshape(target.shape))
        else:
            cupy.copyto(target, cupy.asarray(new.reshape(target.shape)))
        device.synchronize()


def _get_wgpu(target: Any) -> Numbers:
    """It has no type, so go by what most of its words look like."""
    from perfnb.collect.gpu.webgpu.copying import copier_for

    words = np.frombuffer(copier_for(target._device).to_host(target), "u4")
    floats = np.count_nonzero(look_like_floats(words))
    return words.view("f4") if floats >= 0.9 * np.count_nonzero(words) else words


def _put_wgpu(target: Any, new: Numbers) -> None:
    from perfnb.collect.gpu.webgpu.copying import copier_for

    copier = copier_for(target._device)
    twin = copier.save(target)  # the buffer itself may lack COPY_DST
    target._device.queue.write_buffer(twin, 0, np.ascontiguousarray(new))
    copier.copy(twin, target)
