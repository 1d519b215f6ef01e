"""Imported by a test's kernel: what perfnb borrows from the process, and must give back."""

import builtins
import contextlib
import gc
import logging
import os
import signal
import sys
import threading
import tracemalloc

import psutil
from IPython import get_ipython


def descriptors():
    """Less those of IPython's history writer, which opens and closes files of its own."""
    links = []
    for fd in os.listdir("/proc/self/fd"):
        with contextlib.suppress(OSError):
            links.append(os.readlink(f"/proc/self/fd/{fd}"))
    return sorted(link for link in links if not link.startswith(get_ipython().ipython_dir))


def vitals():
    shell = get_ipython()
    owners = (sys.stdout, sys.stderr, sys.__stdout__, sys.__stderr__, shell.display_pub, shell)
    names = {"write", "writelines", "flush", "publish", "clear_output", "showtraceback"}
    shadows = (vars(owner)[name] for owner in owners for name in names & vars(owner).keys())
    hooks = (builtins.input, logging.Handler.handle, signal.getsignal(signal.SIGINT), *shadows)
    return {
        "descriptors": descriptors(),
        "console": [os.readlink(f"/proc/self/fd/{fd}") for fd in (1, 2)],
        "threads": sorted(thread.name for thread in threading.enumerate()),
        "children": [" ".join(child.cmdline()) for child in psutil.Process().children()],
        "hooks": [hook.__qualname__ for hook in hooks if str(hook.__module__).startswith("perfnb")],
        "cores": sorted(os.sched_getaffinity(0)),
        "switches": [tracemalloc.is_tracing(), gc.isenabled(), sys.dont_write_bytecode, bool(sys.gettrace())],
    }
