"""Reading the files under /proc."""

import os
import random
import signal
import sys

import pytest

from perfnb.collect import procfs

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux has /proc")


def test_a_missing_file_is_named():
    with pytest.raises(FileNotFoundError, match="/proc/self/nothing"):
        procfs.read("self/nothing")


def test_an_interrupt_at_any_moment_leaves_no_descriptor():
    def count():
        paths = (f"/proc/self/fd/{name}" for name in os.listdir("/proc/self/fd"))
        return sum(os.path.realpath(path).endswith("/schedstat") for path in paths)

    def interrupt(_number, frame):
        if frame.f_globals is vars(procfs):
            raise KeyboardInterrupt

    before, moments, interrupts = count(), random.Random(0), 0
    previous = signal.signal(signal.SIGALRM, interrupt)
    try:
        while interrupts < 200:
            try:
                signal.setitimer(signal.ITIMER_REAL, moments.uniform(1e-5, 1e-4))
                for _ in range(20):
                    procfs.read("thread-self/schedstat")
            except KeyboardInterrupt:
                interrupts += 1
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, previous)
    assert count() == before
