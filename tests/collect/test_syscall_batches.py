"""Decoding the tracepoints' records, and that a batch is counted as its calls would be one by one."""

import errno
import os
import struct

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from perfnb.collect.syscalls.perf.batches import Batches
from perfnb.collect.syscalls.perf.counting import BurstCounter
from perfnb.collect.syscalls.perf.decoding import decode, lines_at
from perfnb.collect.syscalls.perf.plain_calls import is_plain, stop_condition
from perfnb.collect.syscalls.perf.protocol import LOG_ENTRIES
from perfnb.collect.syscalls.perf.tasks import TOO_LATE, BurstTask
from perfnb.collect.syscalls.ptrace.tasks import Process
from perfnb.collect.syscalls.results import KINDS
from perfnb.model.syscall_names import ARCHITECTURES, syscall_table

NAMES = syscall_table("x86_64")
NUMBERS = {name: number for number, name in NAMES.items()}
TARGETS = {3: "/data/a", 4: "/data/b", 5: "pipe:[1]", 6: "socket:[2]", 7: "/dev/null"}
LOST = struct.pack("<IHHQQ", 2, 0, 24, 1, 99)


def enter(number, args, time=0):
    return struct.pack("<IHHqI8xq6q4x", 9, 0, 88, time, 68, number, *args)


def leave(number, result, time=0):
    return struct.pack("<IHHqI8xqq4x", 9, 0, 48, time, 28, number, result)


@given(st.lists(st.sampled_from(["call"] * 4 + ["refused", "cut", "lost"]), max_size=20), st.booleans())
def test_only_whole_calls_are_decoded(pieces, unfinished):
    data, expected, records = b"", [], 0
    for n, piece in enumerate(pieces):
        entry, end = enter(n, range(n, n + 6), 2 * n), leave(n, -n, 2 * n + 1)
        data += {"call": entry + end, "refused": end, "cut": entry + LOST, "lost": LOST}[piece]
        records += {"call": 2, "lost": 0}.get(piece, 1)
        if piece == "call":
            expected.append([n, list(range(n, n + 6)), -n, 2 * n, 2 * n + 1, len(data), records])
    decoded = decode(data + enter(60, [7] * 6) * unfinished)
    assert [
        list(call) for call in zip(*(column.tolist() for column in decoded.calls), strict=True)
    ] == expected
    assert (decoded.unfinished, decoded.records) == (
        (60, [7] * 6) if unfinished else None,
        records + unfinished,
    )


def test_a_log_ends_where_the_last_round_shows_through():
    log = np.zeros((2, LOG_ENTRIES), np.int64)
    log[:, :5] = [[100, 110, 120, 40, 50], [2, 3, 2, 8, 9]]
    assert lines_at(log.tobytes(), np.array([99, 100, 115, 500]), 0).tolist() == [0, 2, 3, 2]
    assert lines_at(b"", np.array([1]), 6).tolist() == [6]


def test_the_kernels_filter_stops_for_just_the_other_calls():
    for architecture in ARCHITECTURES:
        table = syscall_table(architecture)
        condition = stop_condition({name: number for number, name in table.items()})
        assert len(condition) < 4096
        stops = compile(condition.replace("&&", "and").replace("||", "or"), "filter", "eval")
        for number, name in table.items():
            for result in (0, -errno.ENOENT):
                assert eval(stops, {"id": number, "ret": result}) != is_plain(name, result), name


def new_counter():
    task = BurstTask(os.getpid(), Process(os.getpid()))
    task.process.inherited = {fd: TARGETS[fd] for fd in (4, 5)}
    task.seen, task.recorded_targets = TOO_LATE, dict(TARGETS)
    request = {
        "limit": 999,
        "skip_futexes": (0, 0),
        "layout": None,
        "kinds": KINDS,
        "console_fds": [],
        "loop_fds": [],
        "cache_dirs": [],
    }
    return BurstCounter(request, task), task


CALL = st.tuples(
    st.integers(2, 3),
    st.sampled_from(
        ["read", "read", "write", "write", "readv", "lseek", "sendto", "getppid", "mmap", "nanosleep"]
    ),
    st.tuples(st.sampled_from([*TARGETS, -1]), st.sampled_from([0, 9]), st.sampled_from([1, 3, 4096])),
    st.sampled_from([1, 1, 1, 5, 0, 600, -errno.EAGAIN, -512]),
    st.sampled_from([100, 100, 2_000_000]),
)


@given(st.lists(st.lists(st.tuples(CALL, st.integers(1, 9)), min_size=1, max_size=9), min_size=1, max_size=3))
def test_a_batch_is_counted_as_its_calls_are(batches):
    (singly, one), (together, other) = new_counter(), new_counter()
    for runs in batches:
        data, lines = b"", []
        for line, name, first, result, spent in (call for call, times in runs for _ in range(times)):
            args = [*first, 0x22, first[1], 0]
            one.line = line
            singly.enter(one, name, args)
            singly.leave(one, result, result < 0, spent)
            data += enter(NUMBERS[name], args) + leave(NUMBERS[name], result, spent)
            lines.append(line)
        calls = decode(data).calls
        groups = Batches(NAMES, KINDS, together).groups(other, calls, np.array(lines), calls.ended_ns)
        for other.line, name, args, count, result, spent in groups:
            together.count(other, name, args, count)
            together.leave(other, result, result < 0, spent)
    assert together.result() == singly.result()
