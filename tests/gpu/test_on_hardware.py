"""What only a physical NVIDIA GPU can show. These skip on any other machine."""

import numpy as np
import pytest

import perfnb
from perfnb.adapters.cupy import DeviceArray
from perfnb.cli.selftest.main import run_selftest
from perfnb.collect.gpu.cuda.probe import probe_cuda
from perfnb.collect.gpu.cuda.waiting import L2Flusher, device_waiter


@pytest.fixture(scope="module", autouse=True)
def adapters():
    found = probe_cuda()
    return pytest.skip(found) if isinstance(found, str) else found


@pytest.fixture
def cupy():
    return pytest.importorskip("cupy")


def test_the_selftest_passes(tmp_path):
    assert run_selftest(tmp_path) == 0


def test_the_probe_round_trips_and_is_refused_more_than_the_card(adapters):
    for adapter in adapters:
        assert (adapter.error, adapter.round_trip) == (None, True)
        assert adapter.allocations[0].succeeded and not adapter.allocations[-1].succeeded


def test_a_chain_of_operations_has_no_readback_until_its_result_is_fetched(cupy):
    x = cupy.arange(1000.0)
    cupy.sqrt(x * 2 + 1)
    with perfnb.record() as chain:
        y = cupy.sqrt(x * 2 + 1)
    with perfnb.record() as fetch:
        y.get()
    assert chain.report.metrics.iloc[0][["gpu.launches", "gpu.readbacks"]].tolist() == [3, 0]
    assert fetch.report.metrics.iloc[0][["gpu.d2h_bytes", "gpu.readbacks"]].tolist() == [8000, 1]


def test_a_strided_view_is_restored_on_the_device(cupy):
    base = cupy.asarray([[np.nan, 1, 2, 3], [4, 5, 6, 7]])
    slot = DeviceArray(base[::-1, ::2])
    state = slot.read()
    assert slot.holds(state)
    base.fill(9)
    assert not slot.holds(state)
    slot.write(state)
    np.testing.assert_array_equal(base.get(), [[np.nan, 9, 2, 9], [4, 9, 6, 9]])


def test_the_waiter_and_the_flush_leave_a_non_blocking_stream_idle(cupy):
    x, stream = cupy.ones(1 << 24), cupy.cuda.Stream(non_blocking=True)
    flusher = L2Flusher()
    for wait in (device_waiter(), flusher):
        with stream:
            for _ in range(100):
                cupy.sin(x, out=x)
        wait()
        assert stream.done
    flusher.close()
