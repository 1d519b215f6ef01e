"""The line sampler, with the peeker and with ticks alone. Margins are wide: the cores may be busy."""

import gc
import os
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from perfnb.collect import threads
from perfnb.collect.lines import sampler as sampler_module
from perfnb.collect.lines import ticker as ticker_module
from perfnb.collect.lines.gc_clock import GcClock
from perfnb.collect.lines.instructions import Instructions
from perfnb.collect.lines.peeker import Peek, Peeker, open_peeker
from perfnb.collect.lines.places import Place, Places, Position
from perfnb.collect.lines.sampler import LineSampler
from perfnb.collect.lines.tally import Error, Spent, Tally
from perfnb.collect.lines.tracer_cost import discount_tracer
from perfnb.collect.threads import has_bare_threads
from perfnb.model.syscalls import OthersStops, SyscallRow, SyscallTrace
from perfnb.sandbox.origin import looks_like_users


@pytest.fixture
def peeker(missing):
    if (found := open_peeker()) is None:
        missing("perfnb was built without a C compiler, or this is not Linux")
    found.close()


@pytest.fixture(params=["peeker", "ticks"])
def either(request, monkeypatch):
    if request.param == "peeker":
        request.getfixturevalue("peeker")
    else:
        monkeypatch.setattr(ticker_module, "open_peeker", lambda _: None)


def sampled(function, **options):
    sampler = LineSampler(looks_like_users, checked=[function.__code__], roots=[sampled.__code__], **options)
    sampler.start()
    try:
        function()
    finally:
        tally = sampler.stop()
    return tally.profile()


def row_of(profile, text):
    (row,) = (row for row in profile.rows if text in row.source)
    return row


def spin(seconds):
    end = time.thread_time() + seconds
    while time.thread_time() < end:
        [None for _ in range(5000)]


def test_one_ticker_serves_run_after_run_and_carries_nothing_over(either):
    def first():
        spin(0.1)

    def second():
        time.sleep(0.1)

    with closing(ticker_module.Ticker()) as ticker:
        for _ in range(2):
            assert "time.sleep(0.1)" not in {row.source for row in sampled(first, ticker=ticker).rows}
            sampled(lambda: None, ticker=ticker)
            spin(0.05)
            (row,) = sampled(second, ticker=ticker).rows
            assert row.source == "time.sleep(0.1)" and row.waiting_seconds > 0.05
    assert not has_bare_threads()


def test_a_call_that_holds_the_gil_is_charged_to_its_own_line(either):
    def work():
        sum(range(10**7))
        spin(0.005)

    top = sampled(work).rows[0]
    assert top.source == "sum(range(10**7))"
    assert top.native_seconds > top.python_seconds


def test_a_stack_that_was_cut_short_while_it_was_read_loses_no_time(peeker, monkeypatch):
    take = Peeker.take
    torn = bytes(8)  # one frame, of no known code
    monkeypatch.setattr(
        Peeker, "take", lambda self: [each._replace(instructions=torn) for each in take(self)]
    )
    profile = sampled(lambda: spin(0.3))
    assert sum(row.seconds for row in profile.rows) > 0.5 * profile.seconds


def test_few_stacks_are_cut_short_under_many_quick_calls(peeker):
    """Each would be charged to the line that the next tick finds. A single read loses a third of them."""
    rows = pd.DataFrame({"x": range(3000)})
    root = test_few_stacks_are_cut_short_under_many_quick_calls.__code__
    instructions = Instructions(Places(looks_like_users, [], [root]))
    with closing(open_peeker()) as reader:
        reader.paused.value, peeks = 0, []
        reader.wake()
        while sum(each.looks for each in peeks) < 400:
            sum(row["x"] for _, row in rows.iterrows())
            peeks += reader.take()
    torn = sum(each.looks for each in peeks if not instructions.meaning(each.instructions).is_whole)
    assert torn < 0.12 * sum(each.looks for each in peeks)


@pytest.mark.parametrize("depth", [10, 119, 120, 121, 500])
def test_the_line_under_a_deep_stack_of_a_library_is_found(peeker, depth):
    library = {"time": time}
    exec("def down(depth): return down(depth - 1) if depth else time.sleep(0.1)", library)

    def work():
        library["down"](depth)

    root = test_the_line_under_a_deep_stack_of_a_library_is_found.__code__
    instructions = Instructions(Places(looks_like_users, [work.__code__], [root]))
    with closing(open_peeker()) as reader:
        reader.paused.value = 0
        reader.wake()
        work()
        longest = max(reader.take(), key=lambda each: each.looks)
    assert instructions.meaning(longest.instructions).position.place.line == work.__code__.co_firstlineno + 1


@pytest.mark.parametrize(("cpu", "waiting"), [(0.098, 0.0), (0.0, 0.1)], ids=["running", "asleep"])
def test_a_tick_is_no_waiting_of_the_thread_that_it_held_up(cpu, waiting):
    (peek,) = sampler_module._without_tick([Peek(b"", 0.1, cpu, 100, 0.0)], 0.003)
    assert (peek.cpu_seconds, peek.seconds - peek.cpu_seconds) == pytest.approx((cpu, waiting))


def test_a_worker_gets_none_of_the_time_before_it_started(peeker, monkeypatch):
    def job():
        time.sleep(0.6)

    def work():
        time.sleep(0.3)
        (worker := threading.Thread(target=job)).start()
        worker.join()

    monkeypatch.setattr(sampler_module, "_IN_A_CHECK", sampler_module._Pace(1, 0.5, 0.5))
    assert row_of(sampled(work), "time.sleep(0.3)").seconds > 0.24


def test_workers_that_end_between_two_ticks_keep_their_time(peeker, monkeypatch):
    def job():
        time.sleep(0.45)

    def work():
        (worker := threading.Thread(target=job)).start()
        worker.join()

    monkeypatch.setattr(LineSampler, "interval", lambda self: 0.05 if not self._workers else 5)
    assert row_of(sampled(work), "time.sleep(0.45)").seconds > 0.25


def test_an_operator_that_holds_the_gil_is_charged_to_its_own_line(either):
    def work(power=700_000):
        big = 7**power
        spin(0.005)
        return big

    assert sampled(work).rows[0].source == "big = 7**power"


def test_the_last_operator_of_a_run_is_charged_too(either):
    def work(power=700_000):
        return 7**power

    profile = sampled(work)
    assert row_of(profile, "7**power").seconds > profile.seconds / 2


def test_a_line_in_a_loop_needs_no_call_to_be_seen(peeker):
    def work(items=tuple(range(3000))):
        for number in range(3000):
            found = -number in items
            abs(found)

    assert sampled(work).rows[0].source == "found = -number in items"


def test_python_and_waiting_are_told_apart(either):
    def work():
        spin(0.1)
        time.sleep(0.1)

    profile = sampled(work)
    looping, sleeping = row_of(profile, "for _ in range(5000)"), row_of(profile, "time.sleep")
    assert (looping.function, looping.checked, sleeping.checked) == ("spin", False, True)
    assert looping.python_seconds > looping.native_seconds
    assert sleeping.waiting_seconds > 0.05
    assert sum(row.seconds for row in profile.rows) <= profile.seconds * 1.0001


def test_workers_get_the_time_for_which_they_are_awaited(either):
    def work():
        with ThreadPoolExecutor(2) as pool:
            list(pool.map(spin, [0.2, 0.2]))

    assert sampled(work).rows[0].function == "spin"


def test_a_thread_that_was_already_running_is_no_part_of_the_run(either):
    done = threading.Event()

    def bystander():
        while not done.is_set():
            time.sleep(0.001)

    (thread := threading.Thread(target=bystander)).start()
    try:
        profile = sampled(lambda: time.sleep(0.05))
    finally:
        done.set()
        thread.join()
    assert not [row for row in profile.rows if "bystander" in row.function]


def test_a_library_is_charged_to_the_line_that_called_it(either):
    import statistics

    def work(numbers=tuple(range(100_000))):
        statistics.variance(numbers)

    top = sampled(work).rows[0]
    assert (top.source, top.calls[0].name) == ("statistics.variance(numbers)", "statistics.variance")


def test_collections_are_timed_without_running_python_code():
    clock, called = GcClock(), []
    clock.start()
    sys.setprofile(lambda frame, event, _: event == "call" and called.append(frame.f_code.co_filename))
    try:
        gc.collect()
    finally:
        sys.setprofile(None)
        clock.stop()
    assert clock.take() > 0 == clock.take()
    assert not [file for file in called if "gc_clock" in file]


def test_time_in_the_collector_is_its_own_kind(either):
    kept = [[] for _ in range(100_000)]

    def work():
        gc.collect(), gc.collect()

    row = row_of(sampled(work), "gc.collect")
    assert kept and row.gc_seconds > row.seconds / 2


def test_its_threads_are_hidden_and_leave_nothing(either):
    seen, before, callbacks = [], threading.enumerate(), list(gc.callbacks)
    frames, tasks = set(threads.user_frames()), set(os.listdir("/proc/self/task"))

    def work():
        new = set(map(int, set(os.listdir("/proc/self/task")) - tasks))
        seen.extend([threading.enumerate(), set(threads.user_frames()), new, threads.housekeeping_ids()])

    sampled(work)
    assert seen[:2] == [before, frames]
    assert seen[2] and seen[2] <= seen[3]
    assert gc.callbacks == callbacks and not threads.has_bare_threads()


def at(line):
    return Position(Place("cell", line, "<module>"), checked_line=line, is_checked=True)


def test_the_tracer_is_taken_off_the_lines_that_it_stopped():
    tally = Tally()
    tally.add(at(1), Spent(0.1, 0.3, 0.8))
    tally.add(at(2), Spent(waiting=0.5))
    tally.add(at(3), Spent(python=0.4))
    tally.seconds = 2.1
    rows = SyscallRow(1, "read", 10_000, 0, 0.01, 1), SyscallRow(2, "nanosleep", 1, 0, 0.5, None)
    discount_tracer(tally, SyscallTrace(rows, "ptrace", 0.6), 2e-5, {})
    profile = tally.profile()
    assert {row.line: row.seconds for row in profile.rows} == pytest.approx(
        {1: 0.2, 2: 0.5, 3: 0.4}, abs=1e-3
    )
    assert profile.seconds == pytest.approx(1.1, abs=1e-3)


def in_function(line):
    return Position(Place("module", line, "main"), checked_line=1)


def test_lines_of_a_function_that_only_compute_or_sleep_keep_their_time():
    tally = Tally()
    tally.add(in_function(1), Spent(0.05, 0.2, 0.6), 100)
    tally.add(in_function(2), Spent(native=1.0), 100)
    tally.add(in_function(3), Spent(waiting=0.5), 100)
    tally.seconds, tally.samples = 2.35, 300
    rows = SyscallRow(1, "write", 10_000, 0, 0.01, 1), SyscallRow(1, "nanosleep", 1, 0, 0.5, None)
    discount_tracer(tally, SyscallTrace(rows, "ptrace", 0.8), 2e-5, {})
    found = {row.line: row.seconds_range for row in tally.profile().rows}
    assert (found[2], found[3]) == ((1.0, 1.0), (0.5, 0.5))
    assert found[1] == pytest.approx((0.0125, 0.13), abs=1e-3)


def test_a_childs_stops_come_off_the_line_that_waited_and_blur_the_shares():
    tally = Tally()
    tally.add(at(1), Spent(waiting=2.1), 100)
    tally.add(at(2), Spent(python=0.3), 100)
    tally.seconds, tally.samples = 2.4, 200
    rows = SyscallRow(1, "write", 40_000, 0, 0.1, 1), SyscallRow(1, "wait4", 1, 0, 2.1, None)
    discount_tracer(tally, SyscallTrace(rows, "ptrace", 2.0001), 2e-5, {1: OthersStops(40_000, 2.0)})
    profile = tally.profile()
    assert [profile.share(row) for row in profile.rows] == pytest.approx([0.75, 0.25], abs=1e-3)
    assert profile.share_range(profile.rows[1]) == pytest.approx((0, 2.1 / 2.4), abs=1e-3)


SECONDS = st.floats(0.001, 10) | st.just(0.0)


@given(st.lists(st.tuples(st.integers(1, 4), SECONDS, SECONDS, SECONDS), min_size=1), SECONDS)
def test_waiting_for_a_core_changes_the_kind_of_time_and_never_its_line(samples, queued):
    tally = Tally()
    for line, *seconds in samples:
        tally.add(at(line), Spent(*seconds))
    tally.queued_seconds = queued
    for row in tally.profile().rows:
        assert row.seconds == pytest.approx(sum(tally.spent[at(row.line)]))
        assert 0 <= row.waiting_seconds <= tally.spent[at(row.line)].waiting


@given(st.lists(st.tuples(SECONDS, SECONDS, SECONDS, st.floats(0, 1)), min_size=1, max_size=5))
def test_any_times_within_their_bounds_give_shares_within_the_ranges(lines):
    tally = Tally()
    for line, (seconds, below, above, _) in enumerate(lines):
        tally.add(at(line), Spent(seconds))
        tally.add_error(at(line), Error(min(below, seconds), above))
    tally.seconds, tally.samples = sum(each[0] for each in lines), 100
    profile = tally.profile()
    bounds = {row.line: row.seconds_range for row in profile.rows}
    true = {line: low + (high - low) * lines[line][3] for line, (low, high) in bounds.items()}
    for row in profile.rows if tally.seconds and sum(true.values()) > 1e-6 else ():
        low, high = profile.share_range(row) or (profile.share(row) - 0.05, profile.share(row) + 0.05)
        assert low - 1e-6 <= true[row.line] / sum(true.values()) <= high + 1e-6
