"""The folders, descriptors and code whose use does not count as a side effect of the cell."""

import os
import sys
import tempfile
from contextlib import suppress
from types import CodeType, FunctionType

from perfnb import adapters
from perfnb.collect.compilers import COMPILING_CODE
from perfnb.collect.console import console_outlets

# These are needed before a cell first imports their library, so they cannot come from its adapter.
_CACHE_VARIABLES = (
    "CUDA_CACHE_PATH",
    "CUPY_CACHE_DIR",
    "MESA_SHADER_CACHE_DIR",
    "MPLCONFIGDIR",
    "NUMBA_CACHE_DIR",
    "PYTHONPYCACHEPREFIX",
    "TORCHINDUCTOR_CACHE_DIR",
    "TRITON_CACHE_DIR",
)
_HOME_CACHES = (".cupy", ".matplotlib", ".nv", ".triton")
# Named one by one, because users keep real files under ~/.cache too.
_XDG_CACHES = (
    "fontconfig",
    "ipython/numba_cache",
    "matplotlib",
    "mesa_shader_cache",
    "mesa_shader_cache_db",
    "numba",
    "nvidia",
    "torch/kernels",
)


def cache_dirs() -> list[str]:
    """Folders that compilers and font systems fill. Each ends in a slash."""
    home = os.path.expanduser("~")
    xdg = os.environ.get("XDG_CACHE_HOME") or os.path.join(home, ".cache")
    folders = [
        *(os.environ[name] for name in _CACHE_VARIABLES if os.environ.get(name)),
        *(os.path.join(home, name) for name in _HOME_CACHES),
        *(os.path.join(xdg, name) for name in _XDG_CACHES),
    ]
    # A variable that points at a general folder must not excuse everything in it.
    general = {os.path.realpath(path) for path in ("/", "/tmp", home, tempfile.tempdir or "/")}
    with suppress(OSError):
        general.add(os.getcwd())
    return [path + "/" for path in map(os.path.realpath, folders) if path not in general]


def console_fds() -> list[int]:
    fds = [1, 2]
    for stream in (sys.stdout, sys.stderr):
        with suppress(AttributeError, OSError, ValueError):
            fds.append(stream.fileno())
    return fds


def loading_codes() -> list[CodeType]:
    """The code of one-off work: a first import, compiling, and a library's first survey of the machine."""
    loaders = (
        ("_frozen_importlib", "_find_and_load"),
        ("joblib.externals.loky.backend.context", "_count_physical_cores"),  # starts lscpu
    )
    functions = [getattr(sys.modules.get(module), name, None) for module, name in loaders]
    functions += (function for adapter in adapters.loaded() for function in adapter.late_initialisers())
    return [COMPILING_CODE, *(each.__code__ for each in functions if isinstance(each, FunctionType))]


def console_codes() -> list[CodeType]:
    """The kernel's own code for output, which wakes its sender thread a varying number of times."""
    methods = (getattr(type(owner), name, None) for owner, name in console_outlets())
    return list(
        {id(code): code for method in methods if (code := getattr(method, "__code__", None))}.values()
    )


def event_loop_fds() -> list[int]:
    """The socket pair through which other threads wake the running asyncio loop."""
    asyncio = sys.modules.get("asyncio")
    loop = asyncio and asyncio._get_running_loop()
    ends = (getattr(loop, name, None) for name in ("_ssock", "_csock"))
    return [end.fileno() for end in ends if end is not None]
