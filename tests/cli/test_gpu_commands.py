"""The device probe, and imported GPU traces behind load and check."""

import gzip
import json
import math
import subprocess
import sys
from pathlib import Path

import pytest

import perfnb
from perfnb.cli.main import main

SAMPLES = Path(__file__).parents[3] / "shared/samples/gpu"


def test_the_probe_tries_each_adapter(wgpu_adapter):
    found = perfnb.probe()
    adapter = next(each for each in found.adapters if each.device.api.startswith("wgpu"))
    granted = {limit.name: limit.granted for limit in adapter.limits}["max-buffer-size"]
    assert (adapter.error, adapter.round_trip) == (None, True)
    assert [each.succeeded for each in adapter.allocations] == [
        each.bytes <= granted for each in adapter.allocations
    ]
    assert not adapter.allocations[-1].succeeded
    assert [(each.direction, each.latency_seconds > 0) for each in adapter.transfers] == [
        ("h2d", True),
        ("d2h", True),
    ]
    assert (adapter.device.source == "software") == ("llvmpipe" in adapter.device.name)
    assert adapter.device.name in list(found.frame["name"])
    assert "failed (" in repr(found)


def test_without_a_driver_the_probe_says_so(monkeypatch, wgpu_adapter):
    monkeypatch.setenv("VK_ICD_FILENAMES", "missing.json")
    monkeypatch.setenv("__EGL_VENDOR_LIBRARY_FILENAMES", "missing.json")
    assert "no adapter" in perfnb.probe().unavailable["wgpu"]


def test_the_selftest_needs_its_folder(capsys):
    assert main(["doctor", "--gpu-selftest"]) == 2
    assert "must be given together" in capsys.readouterr().err


def test_a_gpu_library_without_a_gpu_is_not_measured():
    pytest.importorskip("cupy")
    code = (
        "import perfnb\ndef work():\n    import cupy\n"
        "print(perfnb.check(work, budgets='gpu.h2d_bytes==0', once=True).findings.iloc[0].to_json())"
    )
    hidden = {"CUDA_VISIBLE_DEVICES": "", "PATH": ""}
    finding = json.loads(subprocess.run([sys.executable, "-c", code], capture_output=True, env=hidden).stdout)
    assert finding["status"] == "unmeasured"
    assert "no GPU library" not in finding["message"]


@pytest.fixture
def trace(tmp_path):
    def event(category, name, start, **args):
        return {
            "ph": "X",
            "cat": category,
            "name": name,
            "ts": start,
            "dur": 5,
            "args": {"device": 0, "stream": 7} | args,
        }

    events = [
        event("gpu_memcpy", "Memcpy HtoD (Pinned -> Device)", 100, bytes=4096),
        event("kernel", "<b>k", 110),
    ]
    path = tmp_path / "step.json.gz"
    path.write_bytes(gzip.compress(json.dumps({"traceEvents": events}).encode()))
    return path


def test_an_imported_trace_is_a_check(trace, tmp_path):
    report = perfnb.load(trace, budgets=["gpu.launches==1", "time<1s"])
    metrics = report.metrics.loc["step"]
    assert (metrics["gpu.h2d_bytes"], metrics["gpu.kernel_time"]) == (4096, pytest.approx(5e-6))
    assert math.isnan(metrics["time"])
    assert list(report.findings["status"]) == ["pass", "unmeasured"]
    assert list(report.gpu["end"] - report.gpu["start"]) == pytest.approx([5e-6, 5e-6])
    assert perfnb.load(report.save(tmp_path / "r.html")) == report


def test_check_takes_a_trace(trace, tmp_path, capsys):
    assert main(["check", str(trace), "-o", str(tmp_path / "r.json")]) == 0
    assert "1 launch, 4.10 kB uploaded" in capsys.readouterr().out
    assert perfnb.load(tmp_path / "r.json").name == "step"
    trace.write_bytes(trace.read_bytes()[:-20])
    assert main(["check", str(trace)]) == 2
    assert len(capsys.readouterr().err.splitlines()) == 1


@pytest.mark.skipif(not SAMPLES.exists(), reason="the public sample traces are absent")
@pytest.mark.parametrize(
    ("name", "fires"),
    [
        ("h100_2gpu_nsys.sqlite", True),
        ("a100_alexnet_transfer_bound.json.gz", False),
        ("h100_qwen_compute_bound.json.gz", False),
    ],
)
def test_public_traces_get_the_rules(name, fires):
    report = perfnb.load(SAMPLES / name)
    assert ("pcie_bottleneck" in list(report.findings["rule"])) == fires
    assert len(json.dumps(report._repr_mimebundle_())) < 100_000
