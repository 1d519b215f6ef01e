"""Counting CUDA's copies alone. CUPTI then records no launch, and stays attached from cell to cell."""

import os

from perfnb.collect.gpu.cuda import records
from perfnb.collect.gpu.cuda.cupti import Cupti
from perfnb.collect.gpu.cuda.driver import CudaError, Driver, load_driver
from perfnb.collect.gpu.cuda.waiting import usable_contexts
from perfnb.model.gpu import Direction

_TAKEN_OVER = "another profiler took CUPTI's records; use one profiler at a time"


class CudaCopies:
    def __init__(self, driver: Driver) -> None:
        self._driver, self._pid, self._taken_over = driver, os.getpid(), False
        self._cupti: Cupti | str
        try:
            self._cupti = Cupti(driver, kinds=(records.MEMCPY,))
            self._cupti.unsubscribe()  # a notebook may start a profiler of its own
        except CudaError as error:
            self._cupti = str(error)

    def take_copies(self) -> list[tuple[Direction | None, int | None]] | str:
        """Wait for the devices, and return the new copies.

        A cell's time thus includes the work that it queued.
        """
        if isinstance(self._cupti, str):
            return self._cupti
        if self._taken_over:
            return _TAKEN_OVER
        try:
            with self._cupti.also_recording(records.DRIVER):
                waited = usable_contexts(self._driver)
            capture = self._cupti.read()
        except CudaError as error:
            return str(error)
        if capture.dropped or capture.overflowed:
            return "CUPTI dropped records of a cell's copies; split the cell"
        # Our own wait must be among the records. If it is not, they went to someone else's buffers.
        self._taken_over = capture.shared or (bool(waited) and not capture.records.calls)
        return _TAKEN_OVER if self._taken_over else [(c.direction, c.bytes) for c in capture.records.work]

    def close(self) -> None:
        if not isinstance(self._cupti, str) and os.getpid() == self._pid:
            self._cupti.detach(finalize=not self._taken_over)  # finalising would crash the other profiler


def start_counting() -> CudaCopies | None:
    """Start counting copies, or return ``None`` on a machine without a driver."""
    driver = load_driver()
    return None if isinstance(driver, str) else CudaCopies(driver)
