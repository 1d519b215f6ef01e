"""A copy's life: calls, failures, and its end."""

import errno
import os
import platform
import resource
import signal
import socket
import subprocess
import sys
import threading
import time
import warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil
import pytest
from kernel_driver import has_ended, wait_until

from perfnb.forking import copy as copy_module
from perfnb.forking.confinement import confinement_obstacle
from perfnb.forking.copy import CopyFailed, ForkedCopy, fork_obstacle
from perfnb.model.live_text import as_live
from perfnb.model.reasons import Kind, Reason

SLEEPER = [sys.executable, "-S", "-c", "import time; time.sleep(100)"]


def test_a_copy_keeps_its_own_state_between_calls():
    items = [1]
    with ForkedCopy(lambda item: items.append(item) or items) as copy:
        assert (copy.call(2), copy.call(3)) == ([1, 2], [1, 2, 3])
    assert items == [1]


def test_messages_may_be_large_whatever_the_default_timeout():
    data = os.urandom(20_000_000)
    socket.setdefaulttimeout(0.001)
    try:
        with ForkedCopy(lambda request: request[::-1]) as copy:
            time.sleep(0.02)
            assert copy.call(data) == data[::-1]
    finally:
        socket.setdefaulttimeout(None)


@pytest.mark.parametrize(
    ("work", "reason"),
    [
        (lambda: os._exit(4), Reason(Kind.COPY_DIED, detail="exit status 4")),
        (lambda: os.kill(os.getpid(), signal.SIGKILL), Reason(Kind.COPY_DIED, detail="SIGKILL")),
    ],
)
def test_a_failure_says_why_also_through_a_template(work, reason, in_copy):
    assert in_copy(work) == reason
    assert in_copy(lambda: ForkedCopy(lambda _: work()).call(None)) == reason


@pytest.mark.parametrize(
    ("work", "text"),
    [
        (lambda: 1 / 0, "ZeroDivisionError: division by zero (line "),
        (lambda: sys.exit(3), "SystemExit: 3 (line "),
        (threading.Lock, "TypeError: cannot pickle '_thread.lock' object"),
    ],
)
def test_an_exception_is_described_also_through_a_template(work, text, in_copy):
    for reason in (in_copy(work), in_copy(lambda: ForkedCopy(lambda _: work()).call(None))):
        assert reason.kind is Kind.COPY_RAISED and as_live(reason.detail).startswith(text)


def test_a_failed_copy_is_closed_and_leaves_nothing():
    me = psutil.Process()
    before = me.num_fds(), me.children()
    copy = ForkedCopy(time.sleep)
    for _ in range(2):
        with pytest.raises(CopyFailed) as failed:
            copy.call(100, 0.05)
        assert failed.value.reason == Reason(Kind.COPY_TIMED_OUT, limit=0.05)
    assert me.num_fds() <= before[0] and me.children() == before[1]
    copy.close()


def test_a_refused_fork_is_a_reason(monkeypatch, in_copy):
    def refuse():
        raise OSError(errno.ENOMEM, "no room")

    monkeypatch.setattr(os, "fork", refuse)
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, ())
    assert in_copy(int).kind == Kind.COPY_NOT_MADE
    assert signal.pthread_sigmask(signal.SIG_BLOCK, ()) == mask


def test_a_process_that_the_handler_forks_never_answers():
    def handler(number):
        if pid := os.fork():
            os.waitpid(pid, 0)
        return number, bool(pid)

    with ForkedCopy(handler) as copy:
        assert [copy.call(1), copy.call(2)] == [(1, True), (2, True)]


def test_only_its_maker_can_close_a_copy(in_copy):
    with ForkedCopy(abs) as copy:
        assert in_copy(copy.close) is None
        assert in_copy(lambda: copy.call(-1)).kind == Kind.COPY_DIED
        assert copy.call(-1) == 1


def test_closing_reaps_all_that_the_copy_started():
    kept = []

    def handler(depth):
        kept.append(subprocess.Popen(SLEEPER, start_new_session=True))
        pids = [os.getpid(), kept[-1].pid]
        if depth:
            kept.append(ForkedCopy(handler))
            pids += kept[-1].call(depth - 1)
        return pids

    with ForkedCopy(handler) as copy:
        processes = list(map(psutil.Process, copy.call(2)))
    assert len(processes) == 6 and not any(each.is_running() for each in processes)


def test_a_copy_outlives_the_thread_that_made_it():
    with ThreadPoolExecutor(1) as pool:
        copy = pool.submit(ForkedCopy, abs).result()
    time.sleep(0.05)
    with copy:
        assert copy.call(-1) == 1


@pytest.mark.parametrize("from_thread", [False, True])
def test_busy_copies_die_with_a_killed_parent(from_thread):
    """The parent is itself a copy. A worker that it forked later lives on, and must not keep them alive."""
    kept = []

    def nest(depth):
        threading.Thread(target=time.sleep, args=[100]).start()
        if not depth:
            threading.Timer(0.01, sum, [range(10**11)]).start()  # which holds the GIL
            return [os.getpid()]
        with ThreadPoolExecutor(1) as pool:
            kept.append(pool.submit(ForkedCopy, nest).result() if from_thread else ForkedCopy(nest))
        return [os.getpid(), *kept[-1].call(depth - 1)]

    def parent(_):
        pids = nest(2)
        if not (worker := os.fork()):
            time.sleep(100)
        os.setpgid(worker, worker)
        return [worker, *pids]

    with ForkedCopy(parent) as copy:
        worker, top, *nested = map(psutil.Process, copy.call(None, 60))
        try:
            top.kill()
            wait_until(lambda: all(map(has_ended, nested)), 20)
        finally:
            worker.kill()


def test_an_interrupt_is_ignored_in_the_copy_and_kills_it_in_the_parent():
    def handler(seconds):
        os.kill(os.getpid(), signal.SIGINT)
        time.sleep(seconds)
        return os.getpid()

    copy = ForkedCopy(handler)
    process = psutil.Process(copy.call(0))
    previous = signal.signal(signal.SIGALRM, signal.default_int_handler)
    try:
        signal.setitimer(signal.ITIMER_REAL, 0.2)
        with pytest.raises(KeyboardInterrupt):
            copy.call(100)
    finally:
        signal.signal(signal.SIGALRM, previous)
    assert not process.is_running()


def test_it_works_where_children_are_reaped_unasked(in_copy):
    def work():
        signal.signal(signal.SIGCHLD, signal.SIG_IGN)
        return in_copy(lambda: subprocess.call(["false"])), in_copy(lambda: os._exit(4))

    code, died = in_copy(work)
    assert (code, died.kind) == (1, Kind.COPY_DIED)
    assert died.detail in ("exit status 4", "cause unknown")  # Linux keeps the status from 6.15 on


def test_it_works_with_descriptors_above_1024(in_copy):
    def work():
        hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
        resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))
        for _ in range(600):
            os.pipe()
            last = os.open(__file__, os.O_RDONLY)
        return last > 1024, in_copy(lambda: time.sleep(0.01) or os.read(last, 3), confined=True)

    assert in_copy(work) == (True, b'"""')


def test_fork_warnings_stay_unseen(in_copy):
    def work():
        os.register_at_fork(before=lambda: warnings.warn("os.fork() was called", RuntimeWarning, 1))
        threading.Thread(target=time.sleep, args=[100]).start()
        with warnings.catch_warnings(record=True) as seen:
            warnings.simplefilter("always")
            filters = list(warnings.filters)
            return in_copy(lambda: warnings.filters == filters), warnings.filters == filters, len(seen)

    assert in_copy(work) == (True, True, 0)


def test_a_copy_is_first_in_line_for_the_oom_killer(in_copy):
    assert in_copy(Path("/proc/self/oom_score_adj").read_text) == "1000\n"


def test_obstacles(monkeypatch):
    monkeypatch.setattr(copy_module, "available_bytes", lambda: 1000)
    assert fork_obstacle().kind == Kind.NO_MEMORY_TO_FORK
    monkeypatch.setenv("PERFNB_FORK", "0")
    assert fork_obstacle().kind == Kind.FORK_SWITCHED_OFF
    monkeypatch.setattr(platform, "machine", lambda: "riscv64")
    assert confinement_obstacle.__wrapped__().kind == Kind.CANNOT_CONFINE
    monkeypatch.setattr(sys, "platform", "darwin")
    assert confinement_obstacle.__wrapped__().kind == Kind.FORK_NEEDS_LINUX
