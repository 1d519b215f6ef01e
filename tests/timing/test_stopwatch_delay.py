"""Which part of a wait for a core belongs to a sample."""

import sys
import time
from types import SimpleNamespace

import pytest

from perfnb.sandbox.workload import Step
from perfnb.timing import stopwatch
from perfnb.timing.driving import finish_without_loop
from perfnb.timing.stopwatch import Device, Stopwatch, delay_within

# wall, elapsed, delay, ran, stretches; and the delay on the clock
CASES = {
    "none": ((500, 510, 0, 500, 1), 0),
    "on the clock": ((4500, 4500, 4000, 500, 1), 4000),
    "just off the clock": ((500, 4500, 4000, 500, 1), 0),
    "just off the clock of code that sleeps": ((500, 4500, 4000, 10, 1), 0),
    "on it and off it": ((2500, 6500, 6000, 500, 1), 2000),
    "while inputs were put back": ((500, 5000, 4000, 500, 8), 0),
    "spread over runs and inputs": ((2000, 4000, 2000, 1000, 8), 1000),
}


@pytest.mark.parametrize(("readings", "lost"), CASES.values(), ids=CASES)
def test_only_a_wait_on_the_clock_counts(readings, lost):
    assert delay_within(*readings) == lost


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux counts a thread's sleeps")
@pytest.mark.parametrize(
    ("work", "lost"), [(lambda: sum(range(20_000)), True), (lambda: time.sleep(0.001), False)]
)
def test_time_that_a_hypervisor_took_is_lost_and_a_sleep_is_not(monkeypatch, work, lost):
    monkeypatch.setattr(stopwatch, "thread_time_ns", lambda: 0)  # as if the core had been taken throughout
    watch = Stopwatch(Step(work, False), (), SimpleNamespace(delay_ns=lambda: 0), Device(), paired=False)
    timings = [finish_without_loop(watch.take(1)) for _ in range(20)]
    assert any(timing.delay_ns > timing.wall_ns / 2 for timing in timings) == lost
