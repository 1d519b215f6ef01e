"""A template's heap can be made like the one that a run leaves."""

import subprocess
import sys

import pytest

SCRIPT = """
from perfnb.forking.copy import ForkedCopy
from perfnb.forking.heap import imitate, read_heap

def run(_):
    bytearray(b"x") * 8_000_000
    return read_heap()

def in_copy(handler):
    with ForkedCopy(handler) as copy:
        return copy.call(None)

cold, warm = in_copy(lambda _: read_heap()), in_copy(run)
imitate(warm)
print(cold.threshold, warm.threshold, in_copy(lambda _: read_heap()).threshold)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="forked copies need Linux")
def test_the_size_that_a_run_has_freed_comes_from_the_heap_afterwards():
    cold, warm, imitated = map(int, subprocess.check_output([sys.executable, "-c", SCRIPT]).split())
    assert cold < 4_000_000 and abs(warm - 8_000_000) < 20_000 and 8_000_000 <= imitated < 8_040_000
