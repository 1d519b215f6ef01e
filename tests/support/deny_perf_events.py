"""Run a command under a seccomp filter for which perf_event_open is fatal, as systemd's can be."""

import ctypes
import os
import platform
import struct
import sys

number = {"x86_64": 298, "aarch64": 241}[platform.machine()]
# Load the call's number; if it is that one, kill the process; allow the rest.
rules = struct.pack("HBBI" * 4, 0x20, 0, 0, 0, 0x15, 0, 1, number, 6, 0, 0, 0x80000000, 6, 0, 0, 0x7FFF0000)
program, libc = ctypes.create_string_buffer(rules), ctypes.CDLL(None)
assert libc.prctl(22, 2, struct.pack("HP", 4, ctypes.addressof(program)), 0, 0) == 0  # PR_SET_SECCOMP
os.execv(sys.argv[1], sys.argv[1:])
