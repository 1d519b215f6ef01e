"""Whether other threads did a run's work."""

import ctypes
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from perfnb.forking.threads import ThreadWatch, has_native_workers


def loop():
    return sum(range(1_000_000))


def used_threads(work):
    watch, began = ThreadWatch(), time.perf_counter()
    work()
    return watch.stop(time.perf_counter() - began)


def test_a_pool_counts_only_while_it_works_and_lives(in_copy):
    def own_pool():
        with ThreadPoolExecutor(1) as pool:
            pool.submit(loop).result()
        time.sleep(0.05)

    def work():
        pool = ThreadPoolExecutor(1)
        return [used_threads(each) for each in (lambda: pool.submit(loop).result(), loop, own_pool)]

    assert in_copy(work) == [True, False, False]


def test_a_blas_pool_that_still_spins_does_not_count(in_copy, library):
    matrix = np.ones((700, 700))
    limits = library("threadpoolctl").threadpool_limits

    def work():
        with limits(2):
            return [used_threads(each) for each in (lambda: matrix @ matrix, lambda: matrix @ matrix, loop)]

    assert in_copy(work) == [True, True, False]


def test_native_workers(in_copy):
    def work():
        libc, pool = ctypes.CDLL(None), ThreadPoolExecutor(1)
        pool.submit(int).result()
        before = has_native_workers(), pool.submit(has_native_workers).result()
        libc.pthread_create(ctypes.byref(ctypes.c_void_p()), None, libc.pause, None)
        return *before, has_native_workers()

    assert in_copy(work) == (False, False, True)
