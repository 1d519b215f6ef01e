"""Confining a copy with a seccomp filter, which kills it on any call that could change the world."""

import ctypes
import gc
import os
import platform
import struct
import sys
from functools import cache

from perfnb.forking import bpf, descriptors, libc, policy
from perfnb.forking.emulation import Emulator
from perfnb.forking.isolation import is_copy
from perfnb.forking.processes import children_of, has_children
from perfnb.model.reasons import Kind, Reason

_SET_MODE_FILTER, _GET_ACTION_AVAIL = 1, 2
# Without the second, older kernels turn on defences against speculation, which slow the code.
_FLAG_TSYNC, _FLAG_SPEC_ALLOW = 1, 4

_emulator: Emulator | None = None


@cache
def confinement_obstacle() -> Reason | None:
    if sys.platform != "linux":
        return Reason(Kind.FORK_NEEDS_LINUX)
    if platform.machine() not in policy.AUDIT_ARCHITECTURES or struct.calcsize("P") != 8:
        return Reason(Kind.CANNOT_CONFINE, detail="that needs a 64-bit Python on x86-64 or aarch64")
    try:
        action = ctypes.c_uint(bpf.KILL)
        libc.syscall("seccomp", _GET_ACTION_AVAIL, 0, ctypes.addressof(action))
        os.stat("/proc/self/statm")
    except OSError as error:
        return Reason(Kind.CANNOT_CONFINE, detail=f"{error.filename or 'seccomp'}: {error.strerror}")
    policy.fixed_rules()  # once, so that every copy inherits them
    return None


def confine() -> None:
    """Install the filter on all threads, irreversibly.

    The copy may still signal the children that it has now.
    """
    global _emulator
    if _emulator:
        return
    if not is_copy():
        raise RuntimeError("only a forked copy can be confined")
    descriptors.forget_reused_numbers()
    pid, emulator = os.getpid(), Emulator()
    children = children_of(pid) if has_children() else []
    code = policy.program(pid, children, descriptors.unusable, {*descriptors.unwritable, *emulator.reserved})
    steps = ctypes.create_string_buffer(code)
    header = ctypes.create_string_buffer(
        struct.pack("HP", len(code) // bpf.STEP_BYTES, ctypes.addressof(steps))
    )
    libc.syscall("prctl", libc.PR_SET_NO_NEW_PRIVS, 1)
    if libc.syscall("seccomp", _SET_MODE_FILTER, _FLAG_TSYNC | _FLAG_SPEC_ALLOW, ctypes.addressof(header)):
        raise OSError("another thread has a seccomp filter of its own")
    _emulator = emulator
    gc.unfreeze()  # finalisers can do no harm now, and a collection must cost what it does in the parent
