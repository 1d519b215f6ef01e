"""Counting CUDA's copies from cell to cell, against the doubles."""

from doubles.machine import machine  # noqa: F401

# ruff: noqa: F811 (the fixture is imported)

START = """
from perfnb.collect.gpu.transfers import TransferWatch
gpu = Gpu(0)
sys.modules["pycuda"] = sys
watch = TransferWatch()
"""


def test_each_reading_has_the_copies_since_the_last_and_cupti_attaches_once(machine):
    cells = """
gpu.upload(gpu.buffer, gpu.host, 1000); gpu.upload(gpu.buffer, gpu.host, 24); gpu.launch()
first = watch.take()
gpu.download(gpu.host, gpu.buffer, 8)
answer([tuple(each) for each in (first, watch.take(), watch.take())])
watch.close()
"""
    assert machine.run(START + cells) == [[1024, 0], [0, 8], [0, 0]]
    assert (
        machine.calls().count("cuptiActivityRegisterCallbacks") == machine.calls().count("cuptiFinalize") == 1
    )


def test_a_notebooks_own_profiler_can_start_and_the_copies_are_then_unknown(machine):
    cells = """
ignoring = ctypes.CFUNCTYPE(None)(lambda: None)
status = cupti().cuptiSubscribe(ctypes.byref(c_void_p()), ignoring, None)
from perfnb.collect.gpu.cuda.native import load_callbacks
cupti().cuptiActivityRegisterCallbacks(load_callbacks().buffer_requested, ignoring)
gpu.upload(gpu.buffer, gpu.host, 1000)
answer([status, watch.take(), watch.take()])
watch.close()
"""
    status, *taken = machine.run(START + cells)
    assert status == 0 and all("another profiler" in each for each in taken)
    assert "cuptiFinalize" not in machine.calls()
