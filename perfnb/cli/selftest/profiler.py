"""torch.profiler's counts for a cross-check, read without perfnb's importer or analysis."""

import json
import tempfile
from pathlib import Path
from typing import Any

from perfnb.cli.selftest.workloads import Job
from perfnb.model.gpu import SCALAR_BYTES

Event = dict[str, Any]
_DEVICE_CATEGORIES = ("kernel", "gpu_memcpy", "gpu_memset")


def profiled(torch: Any, job: Job) -> list[Event]:
    """The job's device events. The rest of the file, which holds paths and settings, is not kept."""
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
        job()
        torch.cuda.synchronize()
    with tempfile.TemporaryDirectory(prefix="perfnb-") as folder:
        path = Path(folder, "trace.json")
        profile.export_chrome_trace(str(path))
        events = json.loads(path.read_bytes())["traceEvents"]
    return [event for event in events if event.get("cat") in _DEVICE_CATEGORIES]


def counts_of(events: list[Event]) -> dict[str, float]:
    def sizes(direction: str) -> list[int]:
        return [e["args"]["bytes"] for e in events if e["cat"] == "gpu_memcpy" and direction in e["name"]]

    return {
        "gpu.h2d_bytes": sum(sizes("HtoD")),
        "gpu.d2h_bytes": sum(sizes("DtoH")),
        "gpu.launches": sum(event["cat"] == "kernel" for event in events),
        "gpu.readbacks": sum(size > SCALAR_BYTES for size in sizes("DtoH")),
        "gpu.scalar_syncs": sum(size <= SCALAR_BYTES for size in sizes("DtoH")),
    }
