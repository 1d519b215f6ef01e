"""A context of our own to allocate, copy and launch in. Only child processes make one."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from ctypes import byref, c_size_t, c_void_p

from perfnb.collect.gpu.cuda.driver import Context, CudaError, Driver, load_driver


def started_driver() -> Driver | str:
    """Initialise the driver, or say why there is no GPU to use."""
    driver = load_driver()
    if isinstance(driver, str):
        return driver
    try:
        driver.call("cuInit", 0)
    except CudaError as error:
        return f"the NVIDIA driver found no usable GPU ({error}); check nvidia-smi and CUDA_VISIBLE_DEVICES"
    return driver if driver.device_count() else "the NVIDIA driver lists no GPU; check CUDA_VISIBLE_DEVICES"


class Workbench:
    """A CUDA context for allocating, copying and launching. What it allocates is freed when it is left."""

    def __init__(self, driver: Driver, undo: ExitStack) -> None:
        self.driver, self._undo = driver, undo

    def memory(self) -> tuple[int, int]:
        """The device's free and total bytes."""
        free, total = c_size_t(), c_size_t()
        self.driver.call("cuMemGetInfo_v2", byref(free), byref(total))
        return free.value, total.value

    def allocate(self, size: int) -> c_void_p:
        address = self.driver.handle("cuMemAlloc_v2", c_size_t(size))
        self._later("cuMemFree_v2", address)
        return address

    def pinned(self, size: int) -> c_void_p:
        address = self.driver.handle("cuMemAllocHost_v2", c_size_t(size))
        self._later("cuMemFreeHost", address)
        return address

    def stream(self) -> c_void_p:
        stream = self.driver.handle("cuStreamCreate", 0)
        self._later("cuStreamDestroy_v2", stream)
        return stream

    def kernel(self, ptx: bytes, name: bytes) -> c_void_p:
        module = self.driver.handle("cuModuleLoadData", ptx)
        self._later("cuModuleUnload", module)
        return self.driver.handle("cuModuleGetFunction", module, name)

    def upload(self, device: c_void_p, host: object, size: int) -> None:
        self.driver.call("cuMemcpyHtoD_v2", device, host, c_size_t(size))

    def download(self, host: object, device: c_void_p, size: int) -> None:
        self.driver.call("cuMemcpyDtoH_v2", host, device, c_size_t(size))

    def _later(self, function: str, handle: c_void_p) -> None:
        @self._undo.callback
        def release() -> None:
            with suppress(CudaError):  # it would hide the error that broke the context
                self.driver.call(function, handle)


@contextmanager
def workbench(driver: Driver, device: int) -> Iterator[Workbench]:
    with ExitStack() as undo:
        context = Context(device, driver.handle("cuDevicePrimaryCtxRetain", device).value or 0)
        undo.callback(driver.call, "cuDevicePrimaryCtxRelease_v2", device)
        undo.enter_context(driver.inside(context))
        yield Workbench(driver, undo)
