"""PyTorch's devices. The library is real; what would reach a device is replaced."""

import time
import weakref

import pytest

import perfnb
from perfnb import adapters
from perfnb.adapters import _torch_devices
from perfnb.poisoning.uninitialised import dirty_memory

pytestmark = pytest.mark.large_library

QUICK = {"margin": "90%", "max_time": "600s", "trace": "none"}


@pytest.fixture
def torch(library, monkeypatch):
    monkeypatch.setenv("PERFNB_FORK", "0")
    return library("torch")


def measured(report):
    return report.evidence.checks[0].measurement


@pytest.mark.parametrize("name", ["cuda", "xpu", "mtia", "mps"])
def test_a_devices_random_stream_is_the_same_for_each_variant_and_advances_once(torch, monkeypatch, name):
    back_end, stream, twin = getattr(torch, name), *(torch.Generator().manual_seed(1) for _ in range(2))
    if name == "mps":
        monkeypatch.setattr(back_end, "is_available", lambda: True)
        monkeypatch.setattr(back_end, "driver_allocated_memory", lambda: 0)
    monkeypatch.setattr(
        back_end,
        *(("_default_mps_generator", stream) if name == "mps" else ("default_generators", (stream,))),
    )
    # As with dropout, no name leads to the generator.
    namespace = {"__name__": "torch", "__file__": torch.__file__, "rand": torch.rand, "stream": stream}
    draw = eval("lambda: rand(4, generator=stream)", namespace)
    measurement = measured(perfnb.compare({"a": lambda: draw(), "b": lambda: draw()}, **QUICK))
    assert not measurement.ran_once and measurement.variants[1].outputs.state == "equal"
    torch.rand(4, generator=twin)
    assert torch.equal(stream.get_state(), twin.get_state())


@pytest.fixture
def on_device(torch, monkeypatch):
    """Every tensor says that it is not on the CPU."""
    monkeypatch.setattr(torch.Tensor, "is_cpu", False, raising=False)


def test_a_device_tensor_is_not_charged_to_the_hosts_limit(torch, request):
    x = torch.ones(10**6)
    assert measured(perfnb.check(lambda: x.add_(1), copy_limit="1MB", **QUICK)).ran_once
    request.getfixturevalue("on_device")
    assert not measured(perfnb.check(lambda: x.add_(1), copy_limit="1MB", **QUICK)).ran_once
    assert x[0] == 3


@pytest.mark.parametrize("method", ["clone", "__eq__"])
@pytest.mark.parametrize("words", [None, "MPS backend out of memory", "CUDA error: out of memory"])
def test_a_device_that_is_too_full_for_perfnb_still_runs_the_code_once(torch, monkeypatch, method, words):
    def full(*_):
        raise RuntimeError(words) if words else torch.OutOfMemoryError("CUDA")

    x = torch.ones(4)
    monkeypatch.setattr(torch.Tensor, method, full)
    measurement = measured(perfnb.check(lambda: x.sub_(torch.tensor([0.0, 0, 0, 1])).sum().item(), **QUICK))
    assert x.tolist() == [1, 1, 1, 0]
    assert ("memory" in " ".join(measurement.ran_once)) == (method == "clone")


def test_a_run_gets_the_device_memory_that_perfnbs_copies_hold(torch, monkeypatch, on_device):
    copies, clone, x = [], torch.Tensor.clone, torch.ones(10**6)
    monkeypatch.setattr(
        torch.Tensor, "clone", lambda self: copies.append(weakref.ref(made := clone(self))) or made
    )
    namespace = {"__name__": "torch", "__file__": torch.__file__, "copies": copies, "torch": torch}
    exec(
        "def allocate():\n if any(each() is not None for each in copies): raise torch.OutOfMemoryError",
        namespace,
    )
    allocate = namespace["allocate"]
    assert measured(perfnb.check(lambda: (x.add_(1), allocate()), **QUICK)).ran_once
    assert copies and x[0] == 2


def test_another_error_is_not_taken_for_a_full_device():
    with pytest.raises(RuntimeError), _torch_devices.raising_memory_error():
        raise RuntimeError("an illegal memory access")


@pytest.mark.parametrize("name", ["cuda", "xpu", "mtia", "mps"])
def test_the_time_includes_a_wait_for_each_device_in_use(torch, monkeypatch, name):
    back_end, waited, adapter = getattr(torch, name), set(), adapters.for_package("torch")
    monkeypatch.setattr(back_end, "synchronize", lambda *index: waited.add(index) or time.sleep(0.01))
    monkeypatch.setattr(torch.version, "hip", "7.0")
    assert not list(adapter.waiters())
    started = {"is_initialized": lambda: True, "device_count": lambda: 3, "memory_reserved": lambda i: i == 1}
    started |= {
        "memory_stats": lambda _: {},
        "is_available": lambda: True,
        "driver_allocated_memory": lambda: 1,
    }
    for member, answer in started.items():
        monkeypatch.setattr(back_end, member, answer, raising=False)
    monkeypatch.setattr(torch.mps, "_default_mps_generator", torch.Generator())
    report = perfnb.check(lambda: torch.ones(1), **QUICK)
    assert report.evidence.checks[0].figures.popitem()[1]["time"].value >= 0.01
    assert waited == {() if name == "mps" else (1,)}


def test_the_free_blocks_of_the_cuda_pool_are_filled(torch, monkeypatch):
    memory, device = torch.zeros(8, dtype=torch.uint8), torch.device
    blocks = [{"size": 1, "state": "active_allocated"}, {"size": 2, "state": "inactive"}]
    segments = [
        {"device": 0, "address": memory.data_ptr() + 4 * pool, "segment_pool_id": (0, pool), "blocks": blocks}
        for pool in (0, 1)
    ]
    answers = {"is_initialized": True, "is_current_stream_capturing": False, "synchronize": None}
    for member, answer in (
        answers | {"memory_snapshot": segments, "get_allocator_backend": "native"}
    ).items():
        monkeypatch.setattr(torch.cuda, member, lambda *_, answer=answer: answer)
    with monkeypatch.context() as patch:
        patch.setattr(torch, "device", lambda *_: device("cpu"))
        with dirty_memory():
            pass
    assert memory.tolist() == [0, 107, 107, 0, 0, 0, 0, 0]
