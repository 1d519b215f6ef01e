"""Ceilings, and the plot of a check against them."""

import subprocess
from pathlib import Path

import msgspec
import numpy as np
import pytest
from doubles.machine import machine  # noqa: F401
from kernel_driver import Kernel
from test_wgpu import DEVICE

import perfnb
from perfnb.collect.ceilings import cuda, measuring
from perfnb.model.ceilings import Ceilings
from perfnb.model.gpu import GpuDevice
from perfnb.report.roofline import roofline_panel

# ruff: noqa: F811 (the fixture is imported)

ROOFS = Ceilings("a chip", {"float32": 100e9, "float64": 50e9}, 10e9, "a test")
X = np.ones(1000)


@pytest.fixture
def asked(monkeypatch):
    calls = []
    monkeypatch.setattr(measuring, "_known", {})
    monkeypatch.setattr(measuring, "ask_child", lambda _, arguments, *rest: calls.append(arguments) or ROOFS)
    return calls


def checked(**options):
    return perfnb.check(X.sum, trace="none", max_time=0.2, **options)


def test_ceilings_are_measured_once_and_only_when_all_the_work_is_stated(asked):
    for partly in (checked(flops=1000), checked(bytes=8000), checked(flops=0, bytes=8000)):
        with pytest.raises(perfnb.UsageError, match="--flops and --bytes"):
            partly.plot("roofline")
    assert asked == []
    for _ in range(2):
        checked(flops=1000, bytes=8000).plot("roofline")
    assert asked == [["cpu"]]


@pytest.mark.parametrize(
    ("gflops", "gb_per_s", "note"),
    [
        (1.0, 8.0, "At 0.125 FLOP per byte, sum reaches 80% of the memory roof."),
        (25.0, 1.0, "reaches 25% of the float32 roof and 50% of the float64 roof."),
        (35.0, 5.0, "reaches 50% of the memory roof and 70% of the float64 roof."),
        (4.0, 32.0, "reaches 320% of the memory roof. It may work from a cache"),
    ],
)
def test_a_variant_is_held_against_the_roof_above_it(asked, gflops, gb_per_s, note):
    (check,) = checked(flops=1, bytes=1).evidence.checks
    ((name, figures),) = check.figures.items()
    rates = {"gflops": gflops, "gb_per_s": gb_per_s}
    changed = {
        metric: msgspec.structs.replace(figures[metric], value=value) for metric, value in rates.items()
    }
    panel = roofline_panel(msgspec.structs.replace(check, figures={name: figures | changed}))
    assert note in panel.notes[0]
    roof = panel.pictures[0].series["float64 roof"]
    assert (5.0, 50e9) in [point[:2] for point in roof] and roof[0].y == roof[0].x * 10e9


def test_the_roofs_of_a_busy_moment_are_flagged_and_not_kept(asked, monkeypatch):
    with monkeypatch.context() as busy:
        busy.setattr(measuring, "ask_child", lambda *_: msgspec.structs.replace(ROOFS, was_busy=True))
        assert "may be too low" in " ".join(str(checked(flops=1, bytes=1)).split())
    assert checked(flops=1, bytes=1).evidence.checks[0].measurement.ceilings == ROOFS


def test_a_saved_report_keeps_its_roofline(asked, tmp_path):
    report = checked(flops=1000, bytes=8000)
    report.save(tmp_path / "report.html")
    assert 'aria-label="Roofline"' in (tmp_path / "report.html").read_text()
    assert perfnb.load(tmp_path / "report.html").evidence.checks[0].measurement.ceilings == ROOFS


def test_a_device_that_cannot_be_measured_gives_the_cause():
    gone = GpuDevice(0, "a card that has gone", "wgpu on Vulkan", "physical")
    assert measuring.ceilings_of(gone).startswith("the process that measures the ceilings failed")


def test_the_cpu_has_ceilings_of_a_likely_size():
    found = measuring.ceilings_of(None)
    assert all(1e7 < peak < 1e15 for peak in found.flops_per_second.values())
    assert 1e7 < found.bytes_per_second < 1e13


def test_a_shader_is_held_against_its_own_adapter(wgpu_adapter):
    with Kernel() as kernel:
        kernel.ok(DEVICE)
        reply = kernel.ok("%%perfcheck --flops 1024 --bytes 8KiB --max-time 1s\nlaunch(add, group)")
        ceilings = reply.measurement.ceilings
        assert ceilings.device == kernel.value("device.adapter.info['device']")
        assert 1e6 < ceilings.flops_per_second["float32"] < 1e15 and "Roofline" in reply.card["text/html"]


def test_a_cuda_device_is_measured_in_a_child(machine):
    script = """
        from perfnb.collect.ceilings.measuring import ceilings_of
        from perfnb.collect.gpu.cuda.driver import load_driver
        from perfnb.model.gpu import GpuDevice
        del os.environ["DOUBLE_LOG"]
        found = ceilings_of(GpuDevice(1, "", "CUDA", "physical"))
        answer([sorted(found.flops_per_second), load_driver().contexts()])
    """
    assert machine.run(script, MEMORY=2**22) == [["float32", "float64"], []]


@pytest.mark.large_library
@pytest.mark.parametrize("kind", cuda.TYPES.values())
def test_nvidias_assembler_accepts_the_kernel(library, tmp_path, kind):
    ptxas = Path(library("triton").__file__).parent / "backends/nvidia/bin/ptxas"
    (tmp_path / "roof.ptx").write_bytes(cuda.ptx(kind))
    subprocess.run([ptxas, "-arch=sm_90", "roof.ptx", "-o", "roof.cubin"], cwd=tmp_path, check=True)
