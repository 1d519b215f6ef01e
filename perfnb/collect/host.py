"""Describing the machine and the software on it."""

import os
import platform
import sys
from contextlib import suppress
from functools import cache

from perfnb import adapters
from perfnb.model.machine import Machine
from perfnb.model.version import __version__

# The environment often holds secrets, so nothing outside this list is ever read.
ENVIRONMENT = (
    "BLIS_NUM_THREADS",
    "MKL_NUM_THREADS",
    "NUMBA_NUM_THREADS",
    "NUMEXPR_NUM_THREADS",
    "OMP_NUM_THREADS",
    "OPENBLAS_CORETYPE",
    "OPENBLAS_NUM_THREADS",
    "POLARS_MAX_THREADS",
    "PYTHONHASHSEED",
    "PYTHONMALLOC",
    "VECLIB_MAXIMUM_THREADS",
)


def describe_machine() -> Machine:
    """Describe this machine, with the versions of the well-known libraries that this process has imported."""
    import psutil

    names = sorted({"IPython", "ipykernel", *adapters.packages()})
    versions = {name: getattr(sys.modules.get(name), "__version__", None) for name in names}
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return Machine(
        system=platform.system(),
        release=platform.release(),
        architecture=platform.machine(),
        cpu=_cpu_model(),
        cores=cores,
        memory_bytes=psutil.virtual_memory().total,
        interpreter=f"{platform.python_implementation()} {platform.python_version()}",
        libraries={"perfnb": __version__} | {name: str(known) for name, known in versions.items() if known},
        environment={name: os.environ[name] for name in ENVIRONMENT if name in os.environ},
    )


@cache
def _cpu_model() -> str:
    with suppress(OSError), open("/proc/cpuinfo", errors="replace") as lines:
        for key, _, value in (line.partition(":") for line in lines):
            if key.strip() in ("model name", "CPU part"):
                return value.strip()
    return platform.processor() or platform.machine()
