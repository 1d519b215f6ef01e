"""The process that becomes a traced command: it waits for the tracer, then execs.

It runs without site-packages, and talks to perfnb on one socket, which a successful exec closes.
"""

from __future__ import annotations

import ctypes
import os
import signal
import sys
import time

from perfnb.collect.syscalls import protocol


def main() -> None:
    channel, helper, getpid = map(int, sys.argv[2:5])
    path, *command = sys.argv[5:]
    os.set_inheritable(channel, False)
    for number in (signal.SIGPIPE, signal.SIGXFSZ):  # Python ignores these, and exec would keep that
        signal.signal(number, signal.SIG_DFL)
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
    libc = ctypes.PyDLL(None)
    if helper:
        libc.prctl(protocol.PR_SET_PTRACER, ctypes.c_ulong(helper), 0, 0, 0)
    protocol.send(channel, "ready")
    try:
        is_traced = protocol.receive(channel)
    except EOFError:
        return
    if is_traced:
        libc.syscall.argtypes = [ctypes.c_long] * 4
        for message in [protocol.CALIBRATE] * protocol.CALIBRATION_CALLS + [protocol.BEGIN_AT_EXEC]:
            libc.syscall(getpid, protocol.MAGIC, message, 0)
    protocol.send(channel, (time.clock_gettime(time.CLOCK_MONOTONIC), time.process_time()))
    try:
        os.execv(path, command)
    except OSError as error:
        protocol.send(channel, error.errno)
