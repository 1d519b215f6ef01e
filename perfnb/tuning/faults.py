"""Telling a configuration's own failure from one that has left the device unusable."""

import re
from contextlib import suppress

from perfnb.collect.gpu.cuda.driver import CudaError, load_driver
from perfnb.collect.gpu.watch import earlier_work_waiters
from perfnb.model.errors import TuningError
from perfnb.model.exceptions import described
from perfnb.model.reasons import Kind, Reason

# The errors after which, by CUDA's manual, "the process must be terminated and relaunched".
_STICKY = re.compile(
    r"illegal.?(address|instruction|memory access)|misaligned.?address|invalid.?address.?space"
    r"|invalid.?(pc\b|program counter)|hardware.?stack.?error|launch.?(fail|time)|ecc.?uncorrectable"
    r"|uncorrectable ecc|device-side assert|error_?assert\b",
    re.IGNORECASE,
)


class DeviceLost(Exception):
    """A sticky CUDA error: every later call in this process fails."""

    def __init__(self, reason: str) -> None:
        super().__init__(reason)
        self.reason = reason
        self.position: int | None = None

    def as_reason(self) -> Reason:
        return Reason(Kind.RAISED, detail=self.reason)


class WorkerDeviceLost(TuningError):
    """The same on a worker. What was found until then stays in the cache."""


def is_sticky(error: BaseException) -> bool:
    """A compiler's complaint can read like one, so the driver has the last word."""
    return _reads_sticky(error) and not _device_answers()


def _reads_sticky(error: BaseException) -> bool:
    """Its text is all that the libraries and the driver have in common."""
    text = described(error)
    return "cuda" in f"{type(error).__module__} {text}".lower() and bool(_STICKY.search(text))


def _device_answers() -> bool:
    driver = load_driver()
    with suppress(CudaError):
        if not isinstance(driver, str) and (contexts := driver.contexts()):
            driver.wait(contexts)
            return True
    return False


def has_cuda_context() -> bool:
    driver = load_driver()
    try:
        return not isinstance(driver, str) and bool(driver.contexts())
    except CudaError:
        return True


def drain_cuda() -> CudaError | None:
    """Wait for every context, and return the error that earlier work left pending, if it is not sticky."""
    driver = load_driver()
    try:
        if not isinstance(driver, str):
            driver.wait(driver.contexts())
    except CudaError as error:
        if _reads_sticky(error):
            raise DeviceLost(described(error)) from None
        return error
    return None


def flush_devices() -> None:
    """Wait for every device, so that earlier cells' work and errors are not blamed on a configuration."""
    drain_cuda()
    for wait in earlier_work_waiters():
        with suppress(Exception):
            wait()
