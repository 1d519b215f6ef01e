"""Which part of a wait for a core belongs to a sample."""

import pytest

from perfnb.measure.stopwatch import delay_within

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
