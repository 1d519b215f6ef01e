"""What a confined copy can and cannot do. Every target is the test's own."""

import asyncio
import ctypes
import fcntl
import mmap
import os
import pwd
import signal
import socket
import sqlite3
import subprocess
import sys
import termios
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from pathlib import Path

import numpy as np
import psutil
import pytest
from kernel_driver import has_ended, wait_until

from perfnb.collect.stacks.pyspy import PySpy
from perfnb.collect.syscalls.tracer import SyscallTracer
from perfnb.forking import libc
from perfnb.forking.confinement import confine
from perfnb.forking.copy import ForkedCopy
from perfnb.forking.libc import memory_file
from perfnb.model.reasons import Kind, Reason

CONFINED = Reason(Kind.COPY_CONFINED)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("file").write_text("kept")
    Path("folder").mkdir()


def listing():
    return {path: (path.stat()[:7], path.stat().st_ctime_ns) for path in Path().rglob("*")}


def swallowing(work):
    def run():
        with suppress(Exception):
            work()

    return run


FORBIDDEN = {
    "write": lambda: Path("file").write_text("lost"),
    "append": lambda: os.open("file", os.O_WRONLY | os.O_APPEND),
    "update": lambda: os.write(os.open("file", os.O_RDWR), b"lost"),
    "map": lambda: mmap.mmap(os.open("file", os.O_RDWR), 0),
    "create": lambda: os.open("new", os.O_RDONLY | os.O_CREAT),
    "open to truncate": lambda: os.open("file", os.O_RDONLY | os.O_TRUNC),
    "nameless file": lambda: os.open(".", os.O_RDWR | os.O_TMPFILE),
    "truncate": lambda: os.truncate("file", 0),
    "delete": lambda: os.remove("file"),
    "rename": lambda: os.rename("file", "new"),
    "link": lambda: os.symlink("file", "new"),
    "mkdir": lambda: os.mkdir("new"),
    "rmdir": lambda: os.rmdir("folder"),
    "chmod": lambda: os.chmod("file", 0),
    "fchmod": lambda: os.fchmod(os.open("file", os.O_RDONLY), 0),
    "touch": lambda: os.utime("file"),
    "exclusive lock": lambda: fcntl.flock(os.open("file", os.O_RDONLY), fcntl.LOCK_EX),
    "network": socket.socket,
    "datagrams": lambda: socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM),
    "bind": lambda: socket.socket(socket.AF_UNIX).bind("new"),
    "fork": os.fork,
    "program": lambda: subprocess.run(["touch", "new"]),
    "exec": lambda: os.execvp("touch", ["touch", "new"]),
    "signal by descriptor": lambda: fcntl.fcntl(os.pipe()[0], fcntl.F_SETOWN, os.getpid()),
    "shared memory": lambda: libc.syscall("shmget", 0, 0, 0),
    "io_uring": lambda: libc.syscall("io_uring_setup", 0, 0),
    "ioctl": lambda: fcntl.ioctl(os.pipe()[0], termios.TIOCSTI, b"x"),
    "outliving": lambda: libc.syscall("prctl", libc.PR_SET_PDEATHSIG, 0),
}


@pytest.mark.parametrize("name", FORBIDDEN)
def test_a_change_to_the_world_is_fatal(name, in_copy):
    before = listing()
    assert in_copy(swallowing(FORBIDDEN[name]), confined=True) == CONFINED
    assert listing() == before


def test_it_cannot_connect(in_copy):
    with socket.socket(socket.AF_UNIX) as server:
        server.bind("server")
        server.listen()
        server.setblocking(False)
        assert in_copy(lambda: socket.socket(socket.AF_UNIX).connect("server"), confined=True) == CONFINED
        with pytest.raises(BlockingIOError):
            server.accept()


def test_using_what_a_descriptor_has_lost_is_fatal(in_copy):
    near, far = socket.socketpair()
    with near, far, open("file", "ab", buffering=0) as log:
        for work in (lambda: log.write(b"x"), lambda: near.send(b"x"), lambda: near.recv(1)):
            assert in_copy(swallowing(work), confined=True) == CONFINED
            assert in_copy(lambda work=work: in_copy(swallowing(work), confined=True)) == CONFINED


def test_a_lost_descriptors_number_may_be_used_again(in_copy):
    with open("file", "ab") as log:

        def work():
            os.dup2(memory_file("scratch"), log.fileno())
            confine()
            return os.write(log.fileno(), b"x")

        assert in_copy(work) == 1


def test_the_profilers_that_it_started_end_when_it_is_killed(tracing):
    kept = []

    def handler(_):
        kept.extend((SyscallTracer(100), PySpy(native=False)))
        confine()
        return os.getpid()

    with ForkedCopy(handler) as copy:
        process = psutil.Process(copy.call(None, 60))
        started = process.children(recursive=True)
        process.kill()
        wait_until(lambda: all(map(has_ended, started)), 20)
    assert len(started) >= 2


def test_it_may_signal_its_own_children_only(in_copy):
    def work():
        child = subprocess.Popen(["sleep", "100"], start_new_session=True)
        confine()
        os.killpg(child.pid, signal.SIGTERM)
        return child.wait()

    assert in_copy(work) == -signal.SIGTERM
    with subprocess.Popen(["sleep", "100"]) as other:
        try:
            assert in_copy(lambda: os.kill(other.pid, signal.SIGKILL), confined=True) == CONFINED
            assert other.poll() is None
        finally:
            other.kill()


def test_threads_that_were_running_are_confined_too(in_copy):
    def work():
        pool = ThreadPoolExecutor(1)
        pool.submit(int).result()
        confine()
        confine()
        pool.submit(os.remove, "file").result()

    assert in_copy(work) == CONFINED
    assert Path("file").exists()


def test_only_a_copy_can_be_confined():
    code = "from perfnb.forking.confinement import confine; confine()"
    assert b"only a forked copy" in subprocess.run([sys.executable, "-c", code], capture_output=True).stderr


def through_pipe():
    near, far = os.pipe()
    os.write(far, b"x")
    return os.read(near, 1)


def through_memfd():
    fd = memory_file("scratch")
    os.ftruncate(fd, 10)
    mmap.mmap(fd, 10)[:2] = b"ab"
    return os.read(fd, 2)


def to_null():
    with open(os.devnull, "w") as sink:
        return sink.write("gone")


def alarm():
    rung = threading.Event()
    signal.signal(signal.SIGALRM, lambda *_: rung.set())
    signal.setitimer(signal.ITIMER_REAL, 0.001)
    time.sleep(0.05)
    return rung.is_set()


async def in_thread():
    await asyncio.sleep(0.001)
    return await asyncio.to_thread(abs, -1)


ORDINARY = {
    "read": lambda: (Path("file").read_text(), sorted(os.listdir())),
    "import": lambda: __import__("colorsys").rgb_to_hsv(1, 0, 0),
    "print": lambda: print("x", flush=True) or os.write(1, b"x"),
    "threads": lambda: list(ThreadPoolExecutor(2).map(abs, [-1, -2])),
    "blas": lambda: float((np.ones((300, 300)) @ np.ones((300, 300))).sum()),
    "asyncio": lambda: asyncio.run(in_thread()),
    "pipe": through_pipe,
    "memfd": through_memfd,
    "null": to_null,
    "null from a thread": lambda: ThreadPoolExecutor(1).submit(to_null).result(),
    "null with the GIL": lambda: ctypes.PyDLL(None).open(os.devnull.encode(), os.O_WRONLY) > 0,
    "alarm": alarm,
    "user": lambda: pwd.getpwuid(0).pw_name,
    "folder that exists": lambda: os.makedirs("folder", exist_ok=True),
    "file that does not": lambda: Path("new").unlink(missing_ok=True),
    "affinity": lambda: os.sched_setaffinity(0, os.sched_getaffinity(0)),
}


@pytest.mark.parametrize("name", ORDINARY)
def test_ordinary_work_goes_as_unconfined(name, in_copy):
    expected = in_copy(ORDINARY[name])
    assert not isinstance(expected, Reason)
    assert in_copy(ORDINARY[name], confined=True) == expected


@pytest.mark.parametrize("journal", ["delete", "wal"])
def test_a_database_can_be_read_and_not_written(journal, in_copy):
    with closing(sqlite3.connect("db", isolation_level=None)) as db:
        db.executescript(f"pragma journal_mode={journal}; create table t(p); insert into t values (1)")
        for connect in (lambda: db, lambda: sqlite3.connect("db")):
            read = in_copy(lambda c=connect: c().execute("select p from t").fetchall(), confined=True)
            assert read == [(1,)]
            write = swallowing(lambda c=connect: c().executescript("update t set p = 2"))
            assert in_copy(write, confined=True) == CONFINED
        assert db.execute("select p from t").fetchall() == [(1,)]


def test_it_can_drive_and_close_a_tracer_that_it_started(in_copy, tracing):
    code = compile("os.stat('file'); open(os.devnull, 'w').close()", "cell", "exec")

    def work():
        tracer = SyscallTracer(100)
        confine()
        tracer.attach([code], [], [sys._getframe().f_code])
        tracer.begin()
        exec(code)
        tracer.end()
        traced = tracer.collect()
        tracer.close(before_timing=True)
        return tracer.obstacle, traced.trace.total > 0, traced.effects

    assert in_copy(work) == (None, True, ())


def test_it_can_drive_and_close_py_spy(in_copy, tracing):
    def work():
        spy = PySpy(native=False)
        confine()
        until = time.monotonic() + 0.3
        while time.monotonic() < until:
            pass
        return "work" in spy.finish().everything

    assert in_copy(work) is True
