"""A deadlock is noticed, and nothing else is taken for one."""

import asyncio
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from perfnb.forking.copy import CopyFailed, ForkedCopy
from perfnb.model.reasons import Kind, Reason

LONG = 1.2  # the watchdog gives up after 0.7 s


def compute():
    until = time.monotonic() + LONG
    while time.monotonic() < until:
        pass


PATIENT = {
    "computing": compute,
    "sleeping": lambda: time.sleep(LONG),
    "timed wait": lambda: threading.Event().wait(LONG),
    "short timed waits": lambda: [threading.Event().wait(LONG / 20) for _ in range(20)],
    "event loop": lambda: asyncio.run(asyncio.sleep(LONG)),
    "own thread": lambda: ThreadPoolExecutor(1).submit(time.sleep, LONG).result(),
    "own child": lambda: subprocess.call(["sleep", str(LONG)]),
    "child's output": lambda: subprocess.check_output(["sleep", str(LONG)]),
    "nested copy": lambda: ForkedCopy(time.sleep).call(LONG),
}


def outcomes(works, seconds=60, **options):
    """All at once, to save time."""

    def outcome(copy):
        try:
            with copy:
                copy.call(None, seconds, **options)
        except CopyFailed as failed:
            return failed.reason.kind

    copies = [ForkedCopy(lambda _, work=work: work()) for work in works.values()]
    with ThreadPoolExecutor(len(copies)) as pool:
        return dict(zip(works, pool.map(outcome, copies), strict=True))


def test_waiting_that_ends_is_no_deadlock():
    assert outcomes(PATIENT) == dict.fromkeys(PATIENT)


def test_waiting_for_a_thread_that_is_gone_is_one():
    async def in_pool():
        await asyncio.wrap_future(pool.submit(int))

    with ThreadPoolExecutor(1) as pool:
        pool.submit(int).result()
        works = {"future": lambda: pool.submit(int).result(), "event loop": lambda: asyncio.run(in_pool())}
        assert outcomes(works) == dict.fromkeys(works, Kind.COPY_HUNG)
        assert outcomes(works, LONG, watch=False) == dict.fromkeys(works, Kind.COPY_TIMED_OUT)


def test_the_deadline_holds_while_the_copy_computes(in_copy):
    assert in_copy(lambda: sum(range(10**12)), seconds=0.1) == Reason(Kind.COPY_TIMED_OUT, limit=0.1)


POOLS = {
    "polars": "frame = polars.DataFrame({'a': numpy.arange(10**6) % 99}); work = frame.group_by('a').len",
    "torch": "torch.set_num_threads(2); work = torch.ones(10**6).exp",
    "jax": "ones = jax.numpy.ones((500, 500)); work = lambda: float((ones @ ones).sum())",
    "sklearn": (
        "from sklearn.cluster import KMeans; points = numpy.random.rand(50_000, 5); "
        "work = lambda: KMeans(4, n_init=1).fit(points)"
    ),
}
PROGRAM = """
import numpy, time, {name}
from perfnb.forking.confinement import confine
from perfnb.forking.copy import CopyFailed, ForkedCopy
from perfnb.forking.threads import ThreadWatch, has_native_workers
{setup}
work()
watch, began = ThreadWatch(), time.perf_counter()
work()
print(watch.stop(time.perf_counter() - began), has_native_workers())
try:
    ForkedCopy(lambda _: confine() or work()).call(None, 30)
except CopyFailed as failed:
    print(failed.reason.kind)
work()
"""


@pytest.mark.parametrize(
    "name",
    [pytest.param(name, marks=() if name == "sklearn" else pytest.mark.large_library) for name in POOLS],
)
def test_a_real_librarys_pool(name, library, monkeypatch):
    library(name)
    monkeypatch.setenv("OMP_NUM_THREADS", "2")
    code = PROGRAM.format(name=name, setup=POOLS[name])
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert (done.stdout.split(), done.stderr) == (["True", "True", "copy_hung"], "")
