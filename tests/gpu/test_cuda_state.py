"""Saving CuPy arrays. They are real; NumPy does the device's part, by their addresses and strides."""

import subprocess
import sys

import numpy as np
import pytest
from doubles.host_cupy import install_copying, on_device, on_host
from doubles.machine import needs

from perfnb.adapters.cupy import CuPy, _array
from perfnb.model.reasons import MemoryKind
from perfnb.state.layout import class_keys

RULES = CuPy.rules


class Visit:
    def __init__(self):
        self.slots, self.blocked = [], []
        self.save = self.slots.append

    def block(self, what, memory):
        self.blocked.append(what)
        self.memory = memory


@pytest.fixture
def cupy(monkeypatch):
    needs("cupy-cuda13x")
    return install_copying(monkeypatch.setattr)


def slot_of(array):
    _array(array, visit := Visit())
    (slot,) = visit.slots
    return slot


@pytest.mark.parametrize("dtype", ["u1", "f2", "f4", "i8", "c8", "c16"])
@pytest.mark.parametrize(
    "view", ["a", "a.T", "a[1:3]", "a[::2, 1::3]", "a[::-1, ::-2]", "a[2, 3, ...]", "a[:, None, 4]"]
)
def test_exactly_the_views_elements_are_restored(cupy, dtype, view):
    start = np.arange(24).reshape(4, 6).astype(dtype)
    base = on_device(start)
    slot = slot_of(eval(view, {"a": base}))
    state = slot.read()
    assert slot.holds(state)
    on_host(base)[...] = 99
    assert not slot.holds(state)
    slot.write(state)
    expected = np.full_like(start, 99)
    eval(view, {"a": expected})[...] = eval(view, {"a": start})
    assert slot.holds(state) and np.array_equal(on_host(base), expected)


def test_the_comparison_is_of_bits(cupy):
    array = on_device([np.nan, 0.0])
    slot = slot_of(array)
    state = slot.read()
    assert slot.holds(state)
    on_host(array)[1] = -0.0
    assert not slot.holds(state)


@pytest.mark.parametrize(("before", "after"), [((6,), (2, 3)), ((0, 3), (3, 0))])
def test_a_shape_set_in_place_is_put_back(cupy, before, after):
    array = on_device(np.ones(before))
    slot = slot_of(array)
    state = slot.read()
    array.shape = after
    assert not slot.holds(state)
    slot.write(state)
    assert array.shape == before and slot.holds(state)


def test_a_broadcast_view_costs_only_its_distinct_elements(cupy):
    assert slot_of(cupy.broadcast_to(on_device(np.ones(3)), (10**6, 3))).read()[1].nbytes == 24


def test_an_array_blocks_reruns_when_the_device_and_the_pool_lack_room(cupy):
    slot_of(on_device(np.ones(200)))
    _array(on_device(np.ones(201)), visit := Visit())
    assert not visit.slots
    assert visit.blocked == ["a CuPy array of 1.61 kB, too large to copy into its device's free 1.80 kB"]
    assert visit.memory is MemoryKind.DEVICE


def test_running_out_of_memory_later(cupy, monkeypatch):
    def exhausted(*_):
        raise cupy.cuda.memory.OutOfMemoryError(8, 8)

    slot = slot_of(on_device([1.0]))
    state = slot.read()
    monkeypatch.setattr(cupy, "array_equal", exhausted)
    monkeypatch.setattr(cupy.ndarray, "copy", exhausted)
    assert not slot.holds(state)
    with pytest.raises(MemoryError):
        slot.read()


SHARED = """RawKernel RawModule ElementwiseKernel ReductionKernel ufunc cuda.Stream cuda.ExternalStream
    cuda.Event cuda.Device cuda.MemoryPool cuda.MemoryAsyncPool cuda.PinnedMemoryPool cuda.Function
    cuda.Module cuda.texture.TextureObject _core.fusion.Fusion"""
BLOCKED = """random.RandomState random.Generator random.XORWOW cuda.MemoryPointer cuda.Memory cuda.Graph
    cuda.texture.CUDAarray cuda.texture.SurfaceObject"""


@pytest.mark.parametrize("name", f"{SHARED} {BLOCKED}".split())
def test_the_rules_match_cupys_real_classes(cupy, name):
    rule = next(RULES[key] for key in class_keys(eval(f"cupy.{name}")) if key in RULES)
    rule(None, visit := Visit())
    assert bool(visit.blocked) == (name in BLOCKED.split())


def test_the_array_rule_is_found_without_importing_cupy(cupy):
    assert RULES[next(class_keys(cupy.ndarray))] is _array
    code = "import sys, perfnb.adapters.cupy; sys.exit('cupy' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)
