"""The syscall tracer of a search."""

import threading
from typing import TYPE_CHECKING, Any

from perfnb.collect.syscalls.tracer import SyscallTracer

if TYPE_CHECKING:
    from perfnb.collect.syscalls.protocol import Request


class SearchTracer(SyscallTracer):
    """Leaves out Dask's threads, whose heartbeats would pass for the tuned code's use of the network.

    Code that itself uses a Dask client reaches its sockets, and is refused for that.
    """

    uses_tracepoints = False  # it stays open while configurations are timed, and they slow every call

    def _request(self, *codes: Any) -> "Request":
        request = super()._request(*codes)
        request["skip_tids"] += (
            thread.native_id
            for thread in threading.enumerate()
            if thread.native_id
            and str(getattr(getattr(thread, "_target", None), "__module__", "")).startswith("distributed.")
        )
        return request
