"""Finding the libcupti that this environment already has."""

import ctypes
import os
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

_OLDEST_MAJOR = 12
_NEWEST_MAJOR = 13
"""Record layouts have been compared with the headers of these releases only."""


def find_cupti(driver_version: int) -> ctypes.CDLL | str:
    """Load libcupti, or say why not.

    It takes the driver's version, since CUPTI can crash without a driver.
    """
    newest = min(driver_version // 1000, _NEWEST_MAJOR)
    if newest < _OLDEST_MAJOR:
        return f"the NVIDIA driver is older than CUDA {_OLDEST_MAJOR}, which CUPTI needs here; update it"
    problem = "libcupti was not found"
    # Two copies would fight over the driver, so one that is loaded (PyTorch's, say) is the only choice.
    if major := _loaded_major():
        if not _OLDEST_MAJOR <= major <= newest:
            return f"this process has loaded CUPTI {major}; perfnb needs {_OLDEST_MAJOR} to {newest} here"
        candidates = [f"libcupti.so.{major}"]
    else:
        candidates = [path for major in range(newest, _OLDEST_MAJOR - 1, -1) for path in _places(major)]
    for path in candidates:
        try:
            return ctypes.CDLL(path)
        except OSError as error:
            if os.path.isabs(path):
                problem = f"libcupti cannot be loaded ({error})"
    return f"{problem}; install it with pip install 'perfnb[cuda{newest}]'"


def _loaded_major() -> int | None:
    for major in range(10, _NEWEST_MAJOR + 5):
        with suppress(OSError):
            ctypes.CDLL(f"libcupti.so.{major}", mode=os.RTLD_NOLOAD)
            return major
    return None


def _places(major: int) -> Iterator[str]:
    """Where to look for libcupti, in order: NVIDIA's wheels, conda, the loader's own path, then a toolkit."""
    name = f"libcupti.so.{major}"
    wheel = "cuda_cupti" if major == 12 else f"cu{major}"
    own = [*(Path(entry, "nvidia", wheel, "lib") for entry in sys.path), Path(sys.prefix, "lib")]
    roots = filter(None, (os.environ.get("CUDA_HOME"), os.environ.get("CUDA_PATH"), "/usr/local/cuda"))
    toolkits = [Path(root, folder) for root in roots for folder in ("extras/CUPTI/lib64", "lib64")]
    yield from (os.path.abspath(folder / name) for folder in own if os.path.exists(folder / name))
    yield name
    yield from (os.path.abspath(folder / name) for folder in toolkits if os.path.exists(folder / name))
