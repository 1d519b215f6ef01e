"""The counter of malloc's bytes, against a small library that allocates in each way."""

import ctypes
import os
import random
import subprocess
import threading
from ctypes import c_size_t, c_void_p

import pytest

from perfnb.collect.malloc.counter import MallocPeak

SOURCE = """
#include <malloc.h>
#include <stdlib.h>
void (*give_back)(void *) = free;
void *take(int how, size_t size) {
    void *block = NULL;
    switch (how) {
    case 0: return malloc(size);
    case 1: return calloc(size, 1);
    case 2: return realloc(malloc(100), size);
    case 3: return memalign(64, size);
    case 4: return aligned_alloc(64, size);
    default: return posix_memalign(&block, 64, size) ? NULL : block;
    }
}
void drop(int how, void *block) { how ? give_back(block) : free(block); }
void *address_of_malloc(void) { return malloc; }
"""
MB = 2**20


@pytest.fixture(scope="module")
def path(tmp_path_factory, program):
    built = tmp_path_factory.mktemp("native") / "libtake.so"
    command = [program("gcc"), "-shared", "-fPIC", "-Wl,-z,relro,-z,now", "-xc", "-", "-o", built]
    subprocess.run(command, input=SOURCE, text=True, check=True)
    return built


@pytest.fixture(scope="module")
def native(path):
    library = ctypes.CDLL(str(path))
    library.take.restype = library.address_of_malloc.restype = c_void_p
    library.take.argtypes, library.drop.argtypes = (ctypes.c_int, c_size_t), (ctypes.c_int, c_void_p)
    return library


def peak_of(work):
    meter = MallocPeak()
    meter.start()
    try:
        work()
    finally:
        peak = meter.stop()
    assert peak is not None, "perfnb was built without its malloc counter; reinstall it"
    return peak


@pytest.mark.parametrize("seed", range(10))
def test_the_peak_of_any_sequence_of_calls(native, seed):
    draw, held, sums = random.Random(seed), [], []

    def work():
        for _ in range(100):
            if held and draw.random() < 0.45:
                native.drop(draw.randrange(2), held.pop(draw.randrange(len(held)))[0])
            else:
                held.append((native.take(draw.randrange(6), size := draw.randint(1, 8) * MB), size))
            sums.append(sum(size for _, size in held))

    assert peak_of(work) == pytest.approx(max(sums), abs=0.9 * MB)
    for block, _ in held:  # they outlive the count
        native.drop(0, block)


def test_freeing_an_older_block_hides_nothing(native):
    old = native.take(0, 50 * MB)
    peak = peak_of(lambda: (native.drop(0, old), native.drop(0, native.take(0, 10 * MB))))
    assert peak == pytest.approx(10 * MB, abs=MB)


def test_a_count_within_a_count(native):
    def use(size):
        native.drop(0, native.take(0, size))

    inner = []
    outer = peak_of(lambda: (use(30 * MB), inner.append(peak_of(lambda: use(10 * MB))), use(20 * MB)))
    assert [outer, *inner] == pytest.approx([30 * MB, 10 * MB], abs=MB)


def test_a_library_is_left_as_it_was(native, path):
    def state():
        with open("/proc/self/maps") as maps:
            return native.address_of_malloc(), [line for line in maps if str(path) in line]

    before, during = state(), []
    peak_of(lambda: during.extend(state()))
    assert state() == before and during[0] != before[0] and during[1] == before[1]


def test_libraries_may_come_and_go_on_another_thread(path, tmp_path):
    import _ctypes

    (other := tmp_path / "libother.so").write_bytes(path.read_bytes())
    done, loads = threading.Event(), []

    def load():
        while not done.is_set():
            library = ctypes.CDLL(str(other))
            loads.append(library.address_of_malloc() is not None)
            _ctypes.dlclose(library._handle)

    thread = threading.Thread(target=load)
    thread.start()
    try:
        while len(loads) < 200:
            assert peak_of(lambda: bytes(4 * MB)) > 3 * MB
    finally:
        done.set()
        thread.join()


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_child_that_is_forked_meanwhile_counts_afresh(native):
    def work():
        if not (pid := os.fork()):
            try:
                native.take(0, 50 * MB)
                os._exit(round(peak_of(lambda: native.take(0, 7 * MB)) / MB))
            finally:
                os._exit(0)
        assert os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]) == 7

    assert peak_of(work) < 5 * MB
