"""What timing needs of CUDA: waiting for the devices, and evicting their L2 caches."""

from collections.abc import Callable
from contextlib import suppress
from ctypes import c_size_t, c_ubyte, c_void_p
from typing import NamedTuple

from perfnb.collect.gpu.cuda.driver import Context, CudaError, Driver, load_driver

_L2_CACHE_SIZE = 38  # CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE


def usable_contexts(driver: Driver) -> list[Context]:
    """Wait for each context, and leave out any that an earlier kernel's fault has made unusable."""
    usable = []
    with suppress(CudaError):
        for context in driver.contexts():
            with suppress(CudaError):
                driver.wait([context])
                usable.append(context)
    return usable


def device_waiter() -> Callable[[], None] | None:
    """A call that waits for every device that has a context now; ``None`` if none has.

    It raises :class:`CudaError` once a kernel has faulted, since a time would then mean nothing.
    """
    driver = load_driver()
    if isinstance(driver, str) or not (contexts := usable_contexts(driver)):
        return None
    return lambda: driver.wait(contexts)  # looked up on each call: a collector leaves these waits out


class _Scratch(NamedTuple):
    context: Context
    address: c_void_p
    size: int


class L2Flusher:
    """Evicts L2 by overwriting a buffer of twice its size. Without a context it does nothing.

    The constructor raises :class:`CudaError` where a device has no room for that buffer.
    """

    def __init__(self) -> None:
        driver = load_driver()
        self._driver = None if isinstance(driver, str) else driver
        self._scratch: list[_Scratch] = []
        if self._driver is None:
            return
        try:
            for context in {context.device: context for context in usable_contexts(self._driver)}.values():
                # Twice, since the replacement policy is not plain LRU.
                if size := 2 * self._driver.attribute(_L2_CACHE_SIZE, context.device):
                    with self._driver.inside(context):
                        address = self._driver.handle("cuMemAlloc_v2", c_size_t(size))
                    self._scratch.append(_Scratch(context, address, size))
        except CudaError as error:
            self.close()
            raise CudaError(f"the L2 cache cannot be flushed: {error}") from None

    def __call__(self) -> None:
        if self._driver is None:
            return
        for context, address, size in self._scratch:
            with self._driver.inside(context):
                self._driver.call("cuMemsetD8_v2", address, c_ubyte(0), c_size_t(size))
        self._driver.wait(scratch.context for scratch in self._scratch)

    def close(self) -> None:
        while self._driver and self._scratch:
            context, address, _ = self._scratch.pop()
            with suppress(CudaError), self._driver.inside(context):  # a faulted context cannot free anything
                self._driver.call("cuMemFree_v2", address)
