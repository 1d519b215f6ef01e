"""The hooks on real CuPy, alone and under the CUPTI double. Only the copies themselves are replaced."""

import pickle
import threading
import time
from contextlib import ExitStack

import numpy as np
import pytest
from doubles import host_cupy
from doubles.machine import machine, needs  # noqa: F401

from perfnb import adapters
from perfnb.collect.gpu.cuda import hooks as hooks_module
from perfnb.collect.gpu.cuda.hooks import CallHooks

# ruff: noqa: F811 (the fixture is imported)

ADAPTER = adapters.for_package("cupy")


@pytest.fixture(autouse=True)
def cupy(monkeypatch):
    needs("cupy-cuda13x")
    return host_cupy.install(lambda *arguments: monkeypatch.setattr(*arguments, raising=False))


@pytest.fixture
def hooks(cupy):
    with ExitStack() as undo:
        installed = CallHooks(lambda: 7, time.perf_counter_ns)
        installed.install(ADAPTER.cuda_calls(), undo)
        yield installed


def copies(hooks):
    return [(call.copy.direction, call.copy.bytes) for call in hooks.calls]


@pytest.mark.parametrize(
    "read", [float, int, bool, complex, repr, str, pickle.dumps, "item", "tolist", "get"]
)
def test_each_way_of_reading_a_value_is_one_copy(hooks, read):
    array = host_cupy.on_device(np.float32(3))
    getattr(array, read)() if isinstance(read, str) else read(array)
    assert copies(hooks) == [("d2h", 4)]
    assert hooks.calls[0].line == 7


def test_uploads_count_the_bytes_on_the_device_however_the_function_was_imported(cupy):
    from cupy import asarray

    with ExitStack() as undo:
        hooks = CallHooks(lambda: 1, time.perf_counter_ns)
        hooks.install(ADAPTER.cuda_calls(), undo)
        array = asarray(np.arange(10.0), dtype="f4")
        cupy.array([1, 2, 3], "i2")
        array.set(np.ones(10, "f4"))
        assert cupy.asnumpy(array).tolist() == [1] * 10
    assert copies(hooks) == [("h2d", 40), ("h2d", 6), ("h2d", 40), ("d2h", 40)]


def test_what_is_empty_or_already_on_the_device_crosses_no_bus(cupy, hooks):
    array = host_cupy.on_device(np.ones(4))
    assert cupy.asarray(array) is array
    cupy.array([array, array])
    cupy.asarray([])
    array[:0].get()
    assert hooks.calls == []


def test_views_give_their_range_of_one_buffer(hooks):
    array, other = host_cupy.on_device(np.ones(100)), host_cupy.on_device(np.ones(100))
    for view in (array[10:30], array[5], array[::2], other):
        view.get()
    assert [(call.copy.offset, call.copy.bytes) for call in hooks.calls] == [
        (80, 160),
        (40, 8),
        (None, 400),
        (0, 800),
    ]
    assert [call.copy.buffer == hooks.calls[0].copy.buffer for call in hooks.calls] == [
        True,
        True,
        True,
        False,
    ]


def test_waits_are_seen_on_any_thread(cupy, hooks):
    thread = threading.Thread(target=cupy.cuda.Stream.null.synchronize)
    thread.start()
    thread.join()
    (call,) = hooks.calls
    assert (call.name, call.copy, call.threads[1]) == ("cupy.cuda.Stream.synchronize", None, thread.native_id)


def test_a_call_that_fails_raises_as_it_would_and_is_not_counted(cupy, hooks):
    with pytest.raises(ValueError, match="could not convert"):
        cupy.asarray(["x"], dtype="f4")
    assert hooks.calls == []


def test_a_failure_in_our_own_bookkeeping_does_not_reach_the_cell(cupy):
    with ExitStack() as undo:
        CallHooks(lambda: 1 // 0, time.perf_counter_ns).install(ADAPTER.cuda_calls(), undo)
        assert float(host_cupy.on_device(2.0)) == 2


def test_removing_the_hooks_leaves_cupy_as_it_was(cupy, monkeypatch):
    monkeypatch.undo()  # CuPy's own methods, with no stand-in
    cuda = cupy.cuda
    owners = (cupy.ndarray, cupy._core, cuda.Stream, cuda.ExternalStream, cuda.Event, cuda.runtime)
    before = [dict(vars(owner)) for owner in owners]
    with ExitStack() as undo:
        CallHooks(lambda: 1, time.perf_counter_ns).install(ADAPTER.cuda_calls(), undo)
        assert all(dict(vars(owner)) != old for owner, old in zip(owners, before, strict=True))
    assert [dict(vars(owner)) for owner in owners] == before


def test_a_wrapper_that_the_cell_kept_goes_quiet(cupy):
    with ExitStack() as undo:
        hooks = CallHooks(lambda: 1, time.perf_counter_ns)
        hooks.install(ADAPTER.cuda_calls(), undo)
        get = host_cupy.on_device(2.0).get
    assert (get(), hooks.calls) == (2, [])


def test_the_log_of_calls_is_bounded(hooks, monkeypatch):
    monkeypatch.setattr(hooks_module, "MAX_CALLS", 2)
    for _ in range(3):
        host_cupy.on_device(2.0).get()
    assert (len(hooks.calls), hooks.overflowed) == (2, True)


def test_the_pool_hook_follows_the_peak_and_is_removed(cupy):
    registry = cupy.cuda.memory_hook.get_memory_hooks()
    with ExitStack() as undo:
        peak = ADAPTER.watch_pool(undo)
        (hook,) = registry.values()
        for size, address in ((512, 1), (1 << 40, 0), (-512, 1), (1024, 1), (512, 2), (-1024, 1)):
            report = hook.malloc_postprocess if size > 0 else hook.free_postprocess
            report(device_id=0, mem_size=abs(size), mem_ptr=address, pmem_id=1)
    assert (peak(), len(registry)) == (1536, 0)


CELL = """
    x = cp.asarray([1.0, 2.0, 3.0, 4.0])
    gpu.launch()
    for i in (1, 2):
        float(x[i])
"""


@pytest.mark.parametrize("system_ids", [0, 1])
def test_under_cupti_the_hooks_give_lines_and_ranges_and_add_no_events(machine, system_ids):
    trace = machine.trace(CELL, before="cp = gpu.cupy(); HOOK_LINES_ONLY = 1", SYSTEM_THREAD_IDS=system_ids)
    assert {(event.direction, event.bytes, event.line, event.offset) for event in trace.events} == {
        ("h2d", 32, 1, 0),
        (None, None, None, None),  # no hook saw the launch, so it is not given its neighbour's line
        ("d2h", 8, 4, 8),
        ("d2h", 8, 4, 16),
    }
    assert (trace.collector, len(trace.events), len({e.buffer for e in trace.events if e.bytes})) == (
        "CUPTI",
        4,
        1,
    )


def test_without_cupti_the_trace_is_labelled_as_partial(machine):
    cell = f"{CELL}    cp.cuda.Stream.null.synchronize()"
    trace = machine.trace(cell, before="cp = gpu.cupy()", FAIL_cuptiSubscribe=39)
    assert [(event.kind, event.bytes, event.line, event.start_ns is None) for event in trace.events] == [
        ("copy", 32, 1, True),
        ("copy", 8, 4, True),
        ("copy", 8, 4, True),
        ("sync", None, 5, False),
    ]
    assert (trace.collector, trace.submissions, trace.devices[0].name) == ("CuPy hooks", None, "Double 0")
    assert set(trace.blind) == {"gpu.launches", "gpu.submissions", "gpu.kernel_time", "gpu.transfer_time"}
    assert all("error 39" in cause for cause in (trace.gap, *trace.blind.values()))


def test_cupy_may_be_imported_in_mid_run_and_is_unhooked_afterwards(machine):
    trace = machine.trace(
        "cp = gpu.cupy(); get = cp.ndarray.get; collector.library_imported()\ncp.asarray([1.0])",
        after="assert cp.ndarray.get is get and not cp.cuda.memory_hook.get_memory_hooks()",
        FAIL_cuptiSubscribe=39,
    )
    assert [(event.bytes, event.line) for event in trace.events] == [(8, 2)]
