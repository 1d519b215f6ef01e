"""PyTorch's devices: waiting for them, and their pools of memory."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any, NamedTuple

HIDDEN_PEAK = (
    "PyTorch stayed below an earlier peak of its pool; "
    "call torch.cuda.reset_peak_memory_stats() at the top of the cell"
)


class _Usage(NamedTuple):
    current: int = 0
    peak: int = 0
    allocated: int = 0
    """The total ever allocated, whether or not it has been freed."""


def pool_usage() -> dict[int, _Usage]:
    cuda: Any = sys.modules.get("torch.cuda")
    # It is half made when a library that it imports starts the collector.
    if not hasattr(cuda, "is_initialized") or not cuda.is_initialized():
        return {}
    statistics = map(cuda.memory_stats, range(cuda.device_count()))
    return {
        device: _Usage(*(found.get(f"allocated_bytes.all.{field}", 0) for field in _Usage._fields))
        for device, found in enumerate(statistics)
    }


def pool_peak(start: dict[int, _Usage]) -> int | str:
    """A run's peak in the pool. The user's high-water mark is never reset, so it may hide that peak."""
    total = 0
    for device, after in pool_usage().items():
        before = start.get(device, _Usage())
        if after.allocated == before.allocated:
            continue
        if after.peak == before.peak > before.current:
            return HIDDEN_PEAK
        total += max(0, after.peak - before.current)
    return total


def is_out_of_memory(error: BaseException) -> bool:
    """Recognise an out-of-memory error.

    Only CUDA's pool has a class; the others are known by their message.
    """
    words = ("out of memory", "DefaultCPUAllocator: can't allocate", "DefaultCPUAllocator: not enough")
    return isinstance(error, RuntimeError) and (
        type(error).__name__ == "OutOfMemoryError" or any(each in str(error) for each in words)
    )


@contextmanager
def raising_memory_error() -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        if is_out_of_memory(error):
            raise MemoryError(str(error)) from None
        raise


def waiters(torch: Any) -> Iterator[Callable[[], None]]:
    """Wait functions for the devices in use that NVIDIA's driver does not know.

    No idle back end is started.
    """
    names = ["xpu", "mtia", *(["cuda"] if getattr(getattr(torch, "version", None), "hip", None) else [])]
    if plugin_name := getattr(getattr(torch, "_C", None), "_get_privateuse1_backend_name", None):
        names.append(plugin_name())  # such as Ascend's "npu"
    for back_end in map(vars(torch).get, names):
        if back_end and hasattr(back_end, "synchronize") and _has_started(back_end):
            used = (index for index in range(back_end.device_count()) if _holds_memory(back_end, index))
            yield from (partial(back_end.synchronize, index) for index in used)
    mps: Any = vars(torch).get("mps")
    if hasattr(mps, "is_available") and mps.is_available() and mps.driver_allocated_memory():
        yield mps.synchronize


def _has_started(back_end: Any) -> bool:
    return hasattr(back_end, "is_initialized") and bool(back_end.is_initialized())


def _holds_memory(back_end: Any, index: int) -> bool:
    """Whether a device is in use. Waiting for an unused device would create a context on it."""
    return not hasattr(back_end, "memory_reserved") or bool(back_end.memory_reserved(index))


def dirty_free_blocks(torch: Any, number: int) -> None:
    """Fill the CUDA pool's free blocks, from which compiled code takes its arrays directly.

    The blocks are written by their addresses: taking them would raise the user's high-water mark.
    """
    cuda: Any = vars(torch).get("cuda")
    if not _has_started(cuda) or cuda.is_current_stream_capturing():
        return
    if cuda.get_allocator_backend() != "native":  # no other lists its blocks
        return
    for segment in cuda.memory_snapshot():
        if any(segment.get("segment_pool_id", ())):  # a CUDA graph's, which still uses its free blocks
            continue
        device, address = torch.device("cuda", segment["device"]), segment["address"]
        cuda.synchronize(device)
        for block in segment["blocks"]:
            if block["state"] == "inactive":
                torch._C._construct_storage_from_data_pointer(address, device, block["size"]).fill_(number)
            address += block["size"]
        cuda.synchronize(device)
