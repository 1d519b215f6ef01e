"""The times of syscalls never add up to more than their run."""

from hypothesis import given
from hypothesis import strategies as st

from perfnb.judge.syscall_times import fitted
from perfnb.model.syscalls import SyscallRow, SyscallTrace

SECONDS = st.floats(1e-9, 100)


def trace_of(times):
    return SyscallTrace(tuple(SyscallRow(1, name, 255, 0, each, None) for name, each in times), "ptrace", 0.0)


def times_of(trace):
    return [row.seconds for row in trace.rows]


@given(st.lists(st.tuples(st.sampled_from(["read", "futex"]), SECONDS)), SECONDS)
def test_times_fit_and_counts_stay(times, run):
    trace = fitted(trace_of(times), run)
    assert sum(filter(None, times_of(trace))) <= run
    assert trace.by_name() == trace_of(times).by_name()
    assert fitted(trace, run) == trace


def test_a_noisy_trace_shows_counts_alone():
    assert times_of(fitted(trace_of([("read", 0.0254), ("close", 1e-6)]), 228e-6)) == [None, None]


def test_a_slight_excess_keeps_the_shares():
    reading, closing = times_of(fitted(trace_of([("read", 0.9), ("close", 0.3)]), 1.0))
    assert (round(reading, 6), round(closing, 6)) == (0.75, 0.25)


def test_idle_threads_cost_the_other_calls_nothing():
    assert times_of(fitted(trace_of([("read", 0.5), ("futex", 7.0)]), 1.0)) == [0.5, None]
