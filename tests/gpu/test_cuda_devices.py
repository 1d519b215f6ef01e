"""Waiting, the L2 flush and the probe, against the driver double; and PyTorch's pool statistics."""

import sys
from contextlib import ExitStack
from types import SimpleNamespace

import msgspec
import pytest
from doubles.machine import loads, machine  # noqa: F401

from perfnb import adapters
from perfnb.adapters._torch_devices import HIDDEN_PEAK
from perfnb.collect.gpu.cuda.children import ChildFailed, ask_child
from perfnb.collect.gpu.cuda.probe import probe_cuda
from perfnb.collect.gpu.cuda.waiting import L2Flusher, device_waiter
from perfnb.model.probe import AdapterProbe, Limit

# ruff: noqa: F811 (the fixture is imported)

WAITING = "from perfnb.collect.gpu.cuda.waiting import *\n"


def torch_peak():
    return adapters.for_package("torch").watch_pool(ExitStack())()


def probed(machine, **settings):
    script = """
        from perfnb.collect.gpu.cuda.probe import load_driver, probe_cuda
        answer(probe_cuda())
        assert load_driver().device_count() == 0, "the probe started CUDA in the caller"
    """
    return msgspec.convert(machine.run(script, **settings), list[AdapterProbe] | str)


@pytest.mark.skipif(loads("libcuda.so.1"), reason="this machine has a driver")
def test_without_a_driver_there_is_nothing_to_wait_for_flush_or_probe():
    flusher = L2Flusher()
    flusher()
    flusher.close()
    assert device_waiter() is None
    assert "no NVIDIA driver" in probe_cuda()


def test_there_is_no_waiter_without_a_context_and_none_is_created(machine):
    machine.run(f"{WAITING}assert device_waiter() is None; L2Flusher()()")
    assert "cuInit" not in machine.calls()
    machine.run(f"{WAITING}started_driver(); assert device_waiter() is None; L2Flusher()()")
    assert "context_created" not in machine.calls()


def test_the_waiter_waits_for_each_context_and_leaves_the_current_one(machine):
    script = """
        Gpu(0), Gpu(2)
        ctypes.CDLL("libcuda.so.1").double_push_own_context(1)
        driver, wait = load_driver(), device_waiter()
        current = driver.handle("cuCtxGetCurrent").value
        os.remove(os.environ["DOUBLE_LOG"])
        wait()
        assert driver.handle("cuCtxGetCurrent").value == current
        answer([context.device for context in driver.contexts()])
    """
    assert machine.run(f"        {WAITING}{script}", DEVICES=4) == [0, 2, 1]
    assert machine.calls().count("cuCtxSynchronize") == 3


def test_a_fault_is_raised_by_a_waiter_but_an_older_one_is_not(machine):
    script = """
        Gpu(0)
        wait = device_waiter()
        setting("FAIL_cuCtxSynchronize", 700)
        assert device_waiter() is None
        try:
            wait()
        except CudaError as error:
            answer(str(error))
    """
    assert machine.run(f"        {WAITING}{script}") == "cuCtxSynchronize failed with 700"


def test_the_flush_overwrites_twice_the_l2_of_each_device_and_frees_its_memory(machine):
    trace = machine.trace(
        "flusher()",
        before=f"{WAITING}other = Gpu(1); free = other.memory(); flusher = L2Flusher()",
        after="assert other.memory() < free; flusher.close(); flusher.close(); assert other.memory() == free",
    )
    assert [(e.kind, e.device, e.bytes) for e in trace.events] == [
        ("memset", 0, 2 << 20),
        ("memset", 1, 2 << 20),
    ]


def test_a_flush_without_room_says_so_and_keeps_nothing(machine):
    script = """
        first, second = Gpu(0), Gpu(1)
        second.allocate(2 << 20)
        free = load_driver().handle("cuCtxPopCurrent_v2") and first.memory()
        try:
            L2Flusher()
        except CudaError as error:
            assert first.memory() == free
            answer(str(error))
    """
    assert "CUDA_ERROR_OUT_OF_MEMORY" in machine.run(f"        {WAITING}{script}", MEMORY=3 << 20)


def test_the_probe_records_what_it_tried(machine):
    first, second = probed(machine)
    assert [(probe.device.name, probe.device.source) for probe in (first, second)] == [
        ("Double 0", "physical"),
        ("Double 1", "physical"),
    ]
    assert (first.round_trip, first.error) == (True, None)
    assert first.limits[1:] == (
        Limit("printf_fifo_size", 2 << 20, None),
        Limit("malloc_heap_size", 16 << 20, 8 << 20),
    )
    *fitting, refused = first.allocations
    assert [(allocation.bytes, allocation.succeeded) for allocation in fitting] == [
        (1 << 20, True),
        (64 << 20, True),
    ]
    assert refused.bytes > first.device.memory_bytes
    assert not refused.succeeded and "CUDA_ERROR_OUT_OF_MEMORY" in refused.error
    assert [transfer.direction for transfer in first.transfers] == ["h2d", "d2h"]


def test_the_probe_leaves_most_of_a_small_card_free(machine):
    (probe,) = probed(machine, DEVICES=1, MEMORY=8 << 20)
    assert probe.error is None and "card_half_full" not in machine.calls()


def test_the_probe_notices_corrupted_data(machine):
    assert probed(machine, DEVICES=1, CORRUPT=1)[0].round_trip is False


def test_a_failure_keeps_what_the_probe_had_found(machine):
    (probe,) = probed(machine, DEVICES=1, FAIL_cuMemAllocHost_v2=2)
    assert (probe.round_trip, probe.transfers) == (True, ()) and "cuMemAllocHost_v2 failed" in probe.error


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"FAIL_cuInit": 100}, "CUDA_ERROR_NO_DEVICE"),
        ({"DEVICES": 0}, "lists no GPU"),
        ({"FAIL_cuInit": -1}, "crashed"),
    ],
)
def test_no_gpu_or_a_crash_is_a_cause(machine, settings, words):
    assert words in probed(machine, **settings)


@pytest.mark.parametrize(
    ("source", "seconds", "words"),
    [("import time; time.sleep(60)", 0.2, "did not finish"), ("1 / 0", 60, "ZeroDivisionError")],
)
def test_a_child_that_hangs_or_raises_is_reported(tmp_path, monkeypatch, source, seconds, words):
    (tmp_path / "child.py").write_text(source)
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(ChildFailed, match=words):
        ask_child("child", [], str, seconds)


@pytest.mark.parametrize(
    ("before", "after", "peak"),
    [
        ((10, 50, 100), (10, 50, 100), 0),  # nothing was allocated
        ((10, 50, 100), (10, 80, 170), 70),  # a new high
        ((10, 50, 100), (10, 30, 120), 20),  # the cell reset the mark
        ((10, 50, 100), (10, 50, 120), None),  # hidden by the old mark
    ],
)
def test_torchs_peak_is_given_only_where_its_statistics_show_it(monkeypatch, before, after, peak):
    readings = iter((before, after))
    keys = [f"allocated_bytes.all.{name}" for name in ("current", "peak", "allocated")]
    cuda = SimpleNamespace(is_initialized=lambda: True, device_count=lambda: 1)
    cuda.memory_stats = lambda _: dict(zip(keys, next(readings), strict=True))
    monkeypatch.setitem(sys.modules, "torch.cuda", cuda)
    assert torch_peak() == (HIDDEN_PEAK if peak is None else peak)


def test_a_half_imported_torch_has_no_pool_yet(monkeypatch):
    monkeypatch.setitem(sys.modules, "torch.cuda", SimpleNamespace())
    assert torch_peak() == 0
