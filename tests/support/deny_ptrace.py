"""Run a command under a seccomp filter that refuses ptrace, as container runtimes can."""

import ctypes
import errno
import os
import platform
import struct
import sys

LOAD_NUMBER, JUMP_IF_EQUAL, RETURN = 0x20, 0x15, 0x06
ALLOW, REFUSALS = 0x7FFF0000, {"errno": 0x00050000 | errno.EPERM, "kill": 0x80000000}
PR_SET_SECCOMP, PR_SET_NO_NEW_PRIVS, FILTER_MODE = 22, 38, 2

ptrace = {"x86_64": 101, "aarch64": 117}[platform.machine()]
steps = [(LOAD_NUMBER, 0, 0, 0), (JUMP_IF_EQUAL, 0, 1, ptrace), (RETURN, 0, 0, REFUSALS[sys.argv[1]])]
steps.append((RETURN, 0, 0, ALLOW))
code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in steps))
prctl = ctypes.CDLL(None).prctl
assert prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0
assert prctl(PR_SET_SECCOMP, FILTER_MODE, struct.pack("HP", len(steps), ctypes.addressof(code)), 0, 0) == 0
os.execv(sys.argv[2], sys.argv[2:])
