"""A copy shares nothing with its parent, even before it is confined."""

import atexit
import ctypes
import fcntl
import gc
import mmap
import multiprocessing
import os
import random
import signal
import socket
import sys
import tempfile
import threading
import time
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest

from perfnb.collect.workers import worker_pids
from perfnb.forking import maps
from perfnb.forking.copy import ForkedCopy
from perfnb.forking.libc import memory_file
from perfnb.model.reasons import Kind, Reason


def attempt(*works):
    """Which of them went through."""
    done = []
    for index, work in enumerate(works):
        with suppress(OSError):
            work()
            done.append(index)
    return done


@pytest.mark.parametrize("kind", ["named", "deleted", "memfd"])
@pytest.mark.parametrize("nested", [False, True])
def test_files_read_on_from_the_same_offset_and_cannot_be_changed(kind, nested, tmp_path, in_copy):
    fd = memory_file("f") if kind == "memfd" else os.open(tmp_path / "f", os.O_RDWR | os.O_CREAT)
    if kind == "deleted":
        os.remove(tmp_path / "f")
    os.write(fd, b"abcdef")
    os.lseek(fd, 2, os.SEEK_SET)

    def work():
        changes = attempt(lambda: os.write(fd, b"x"), lambda: os.ftruncate(fd, 0), lambda: mmap.mmap(fd, 0))
        return os.read(fd, 2), changes, os.get_inheritable(fd)

    twice = in_copy(lambda: [in_copy(work), in_copy(work)]) if nested else [in_copy(work), in_copy(work)]
    assert twice == [(b"cd", [], False)] * 2
    assert (os.read(fd, 9), os.pread(fd, 9, 0)) == (b"cdef", b"abcdef")
    os.close(fd)


def test_a_folder_is_read_on_from_the_same_place(tmp_path, in_copy):
    for number in range(1500):  # more than libc reads at once
        (tmp_path / str(number)).touch()
    with os.scandir(tmp_path) as entries:
        next(entries)
        rest = in_copy(lambda: [entry.name for entry in entries])
        assert len(rest) == 1499 and rest == [entry.name for entry in entries]


def test_pipes_sockets_and_terminals_keep_their_numbers_and_nothing_else(in_copy):
    near, far = socket.socketpair()
    fds = [*os.pipe(), *os.openpty(), os.eventfd(1), near.fileno()]
    far.send(b"kept")
    os.write(fds[1], b"kept")

    def work():
        uses = [lambda fd=fd: os.write(fd, bytes(8)) for fd in fds]
        uses += [lambda fd=fd: os.read(fd, 8) for fd in fds]
        uses += [lambda: near.shutdown(socket.SHUT_RDWR), lambda: os.set_blocking(fds[0], False)]
        return attempt(*uses), len(list(map(os.fstat, fds)))

    with near, far:
        assert in_copy(work) == ([], 6)
        assert (os.read(fds[0], 99), near.recv(99), near.send(b"x")) == (b"kept", b"kept", 1)
        assert os.get_blocking(fds[0])
        with ForkedCopy(abs):
            os.close(fds.pop(1))
            assert os.read(fds[0], 1) == b""  # the copy does not hold the other end open
    for fd in fds[:-1]:
        os.close(fd)


def test_output_goes_nowhere_and_harmless_devices_work(in_copy, capfd):
    with open("/dev/urandom", "rb", buffering=0) as noise, open(os.devnull, "wb", buffering=0) as sink:

        def work():
            print("printed", flush=True)
            return os.write(1, b"out"), os.write(2, b"err"), len(noise.read(4)), sink.write(b"x")

        assert in_copy(work) == (3, 3, 4, 1)
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize("lock", [fcntl.flock, fcntl.lockf])
def test_locks_are_neither_released_nor_kept(lock, tmp_path, in_copy):
    def is_free():
        return bool(attempt(lambda: lock(os.open(file.name, os.O_RDWR), fcntl.LOCK_EX | fcntl.LOCK_NB)))

    with open(tmp_path / "lock", "w") as file:
        lock(file, fcntl.LOCK_EX)
        in_copy(lambda: (lock(file, fcntl.LOCK_UN), file.close()))
        assert in_copy(is_free) is False
        copy = ForkedCopy(abs)
    with copy:
        assert in_copy(is_free) is True


@pytest.mark.parametrize("kind", ["anonymous", "file", "deleted", "cut short"])
def test_shared_maps_become_private_copies(kind, tmp_path):
    size = 3 * mmap.PAGESIZE
    with open(tmp_path / "f", "w+b") as file:
        file.truncate(size)
        shared = mmap.mmap(-1 if kind == "anonymous" else file.fileno(), size)
        if kind == "deleted":
            os.remove(file.name)
        if kind == "cut short":
            file.truncate(10)
    shared[:2] = b"ab"

    def handler(_):
        before, shared[:2] = shared[:2], b"xx"
        return before, shared[:2]

    with shared, ForkedCopy(handler) as copy:
        shared[:1] = b"c"
        assert copy.call(None) == (b"ab", b"xx")
        assert shared[:2] == b"cb"


def test_a_map_too_large_to_copy_is_mapped_privately_or_not_at_all(tmp_path, in_copy, monkeypatch):
    monkeypatch.setattr(maps, "available_bytes", lambda: 0)
    on_disk, in_memory = np.memmap(tmp_path / "f", "u1", "w+", shape=2**30), mmap.mmap(-1, 2**25)
    on_disk[0] = 1
    assert in_copy(lambda: int(np.add(on_disk[:1], 1, out=on_disk[:1])[0])) == 2
    assert in_copy(lambda: in_memory.write(b"x")) == Reason(Kind.COPY_DIED, detail="SIGSEGV")
    assert (on_disk[0], in_memory[0]) == (1, 0)


def test_a_device_map_is_unreachable(in_copy, monkeypatch):
    """A memfd stands in for the device."""
    monkeypatch.setattr(maps, "_DEVICE", maps.re.compile(b"/memfd:device"))
    with open(memory_file("device"), "r+b") as file:
        file.truncate(10)
        device = mmap.mmap(file.fileno(), 10)
    assert in_copy(lambda: device[0]) == Reason(Kind.COPY_DIED, detail="SIGSEGV")


def test_random_goes_on_as_in_the_parent(in_copy):
    assert in_copy(lambda: in_copy(random.random)) == in_copy(random.random) == random.random()


def test_no_bytecode_is_written(tmp_path, in_copy, monkeypatch):
    (tmp_path / "fresh_module.py").write_text("x = 1")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", False)
    assert in_copy(lambda: __import__("fresh_module").x) == 1
    assert os.listdir(tmp_path) == ["fresh_module.py"]


def test_handlers_timers_and_exit_functions_stay_behind(tmp_path, in_copy):
    def mark(*_):
        (tmp_path / "acted").touch()

    def child():
        in_copy(int)  # which sends SIGCHLD
        assert (signal.set_wakeup_fd(-1), signal.getitimer(signal.ITIMER_REAL)) == (-1, (0, 0))
        os.kill(os.getpid(), signal.SIGTERM)

    def parent():
        me, (_, wakeup) = os.getpid(), os.pipe2(os.O_NONBLOCK)
        atexit.register(mark)
        signal.set_wakeup_fd(wakeup)
        signal.signal(signal.SIGTERM, mark)
        signal.signal(signal.SIGCHLD, lambda *_: os.getpid() != me and mark())
        signal.alarm(100)
        return in_copy(child).detail, in_copy(sys.exit).detail.split()[0]

    assert in_copy(parent) == ("SIGTERM", "SystemExit")
    assert os.listdir(tmp_path) == []


def test_the_parents_finalisers_do_not_run(tmp_path, in_copy):
    class Marker:
        def __del__(self):
            (tmp_path / f"finalised in {os.getpid()}").touch()

    local, ready, done = threading.local(), threading.Event(), threading.Event()

    def hold():
        local.marker = Marker()
        ready.set()
        done.wait()

    thread = threading.Thread(target=hold)
    thread.start()
    ready.wait()
    folders = [tempfile.TemporaryDirectory(dir=tmp_path)]
    garbage = Marker()
    garbage.cycle = garbage
    del garbage
    in_copy(lambda: (folders.clear(), gc.collect()))
    done.set()
    thread.join()
    gc.collect()
    assert os.path.exists(folders[0].name)
    folders.pop().cleanup()
    assert os.listdir(tmp_path) == [f"finalised in {os.getpid()}"]


def test_the_parents_workers_are_not_the_copys(in_copy):
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        assert worker_pids() and in_copy(worker_pids) == []
        assert pool.apply(abs, [-1]) == 1


def test_a_thread_that_is_using_blas_survives_forks(in_copy):
    def parent():
        matrix, sums, interval = np.ones((300, 300)), [], sys.getswitchinterval()

        def multiply():
            while True:
                sums.append((matrix @ matrix).sum())

        threading.Thread(target=multiply).start()
        for _ in range(3):
            count = len(sums)
            while len(sums) < count + 2:
                time.sleep(0.01)
            assert in_copy(int) == 0
        return set(sums), sys.getswitchinterval() == interval

    assert in_copy(parent, seconds=30) == ({300**3}, True)


def test_there_is_no_fork_beside_a_long_native_call(in_copy):
    def parent():
        libc, lock, thread = ctypes.CDLL(None), ctypes.c_int(), ctypes.c_void_p()
        libc.pthread_create(ctypes.byref(thread), None, libc.pause, None)
        libc.pthread_spin_init(ctypes.byref(lock), 0)
        libc.pthread_spin_lock(ctypes.byref(lock))
        threading.Thread(target=libc.pthread_spin_lock, args=[ctypes.byref(lock)], name="solver").start()
        return in_copy(int)

    assert in_copy(parent) == Reason(Kind.COPY_NOT_MADE, detail="the thread solver is busy in native code")


def test_no_core_is_dumped(tmp_path, in_copy, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert "Max core file size        1 " in in_copy(Path("/proc/self/limits").read_text)
    assert in_copy(os.abort).detail == "SIGABRT"
    assert os.listdir() == []
