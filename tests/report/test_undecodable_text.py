"""Text that UTF-8 cannot encode is shown escaped in every output, wherever it came from."""

import json
import os
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace
from xml.etree import ElementTree

import numpy as np
import pytest
from builders import report as built
from git_builder import repository
from msgspec.structs import replace

import perfnb
from perfnb.api.progress import ProgressBar
from perfnb.api.project import Project
from perfnb.api.reporting import make_report
from perfnb.cli.main import main
from perfnb.formats.evidence import MIME_TYPE, from_data
from perfnb.model.gpu import GpuDevice, GpuEvent, GpuTrace
from perfnb.model.measurement import external_measurement
from perfnb.model.probe import AdapterProbe
from perfnb.model.record import printable
from perfnb.report.explorer.window import TABS
from perfnb.revisions import protocol
from perfnb.tuning.job import Progress

BAD, SHOWN = os.fsdecode(b"caf\xe9"), r"caf\udce9"
QUICK = {"max_time": "0.1s", "trace": "none"}
FRAMES = ("metrics", "syscalls", "first_syscalls", "gpu", "findings", "trials", "cases", "stacks")
DEVICE = GpuDevice(0, BAD, "CUDA", "physical")


@pytest.fixture(autouse=True)
def no_project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PERFNB_CACHE_DIR", str(tmp_path / "cache"))


def assert_every_output_works(report, *, is_stored=True):
    """``encode`` raises for a lone surrogate, as a kernel's socket and pyarrow's strings do."""
    bundle = report._repr_mimebundle_()
    json.dumps([bundle, repr(report)], ensure_ascii=False).encode()
    assert from_data(bundle[MIME_TYPE]).status == report.status
    for frame in FRAMES:
        getattr(report, frame).to_csv().encode()
    for suffix in (".json", ".html"):
        assert perfnb.load(report.save(f"r{suffix}")) == report
    assert (SHOWN.replace("\\", "\\\\") in Path("r.json").read_text("utf-8")) == is_stored
    assert report.status.upper() in report.save("r.md").read_text("utf-8")
    ElementTree.parse(report.save("r.xml"))
    explorer = report.widget()
    for tab in TABS:
        explorer.go_to(tab.title).body.value.encode()


def failing(n=0):
    raise OSError(f"cannot open {BAD}")


def test_a_file_name(tracing):
    report = perfnb.check(lambda: open(BAD, "w").close())
    assert SHOWN in repr(report)
    assert_every_output_works(report)


def test_an_environment_value(monkeypatch, capsys):
    monkeypatch.setenv("OPENBLAS_CORETYPE", BAD)
    assert_every_output_works(perfnb.check(lambda: 1, **QUICK))
    assert main(["doctor"]) == 0
    assert f"OPENBLAS_CORETYPE={SHOWN}" in capsys.readouterr().out


def test_a_cell_of_a_table():
    report = perfnb.bench(
        {"a": lambda: 1}, columns={"bad": lambda _: BAD, "np": lambda _: np.str_("x")}, **QUICK
    )
    assert report.cases.loc["a", ["bad", "np"]].tolist() == [SHOWN, "x"]
    assert_every_output_works(report)


def test_an_exception_in_a_search_and_its_cache():
    def search():
        return perfnb.tune(lambda n: n or failing(), {"n": [1, 0]}, samples=3)

    report = search()
    assert report.trials["reason"].iloc[1].startswith(f"OSError: cannot open {SHOWN} (line ")
    assert_every_output_works(report, is_stored=False)  # an exception's message is for the live card
    assert "damaged" not in repr(search())


def test_perfnbs_own_errors():
    with pytest.raises(perfnb.TuningError) as tuning:
        perfnb.tune(failing, {"n": [1]}, trace="none")
    with pytest.raises(perfnb.FormatError) as loading:
        perfnb.load(BAD)
    assert SHOWN in str(tuning.value) and SHOWN in str(loading.value)


def test_a_threads_name(tracing):
    def spin():
        until = time.thread_time() + 0.3
        while time.thread_time() < until:
            pass

    def work():
        pool.submit(spin).result()

    with ThreadPoolExecutor(1, thread_name_prefix=BAD) as pool:
        report = perfnb.check(work, flamegraph=True, once=True, trace="none")
    assert SHOWN in set(report.stacks["thread"])
    assert_every_output_works(report)
    assert SHOWN in "".join(ElementTree.parse(report.save("r.svg")).getroot().itertext())
    frames = json.loads(report.save("r.speedscope.json").read_bytes())["shared"]["frames"]
    assert any(SHOWN in frame["name"] for frame in frames)


def test_gpu_labels():
    gpu = GpuTrace("CUPTI", (GpuEvent("kernel", BAD, "physical", 0, 10, buffer=BAD),), (DEVICE,))
    report = make_report(Project.none(), external_measurement("run", "unknown", gpu=gpu))
    assert report.gpu["name"].tolist() == [SHOWN]
    assert_every_output_works(report)


def test_an_imported_trace_and_its_file_name(capsys):
    event = {"ph": "X", "cat": "kernel", "name": BAD, "ts": 10, "dur": 5, "args": {"device": 0, "stream": 7}}
    Path(f"{BAD}.json").write_text(json.dumps({"schemaVersion": 1, "traceEvents": [event]}))
    report = perfnb.load(f"{BAD}.json")
    assert (report.name, report.gpu["name"].tolist()) == (SHOWN, [SHOWN])
    assert_every_output_works(report)
    assert main(["check", f"{BAD}.json", "-o", f"{BAD}.md"]) == 0
    assert f"{SHOWN}.md" in capsys.readouterr().out


def test_a_notebooks_name_in_the_gate_its_golden_and_a_comparison(tmp_path, tracing, program):
    def gate(*arguments):
        command = [sys.executable, "-m", "perfnb", "check", f"{BAD}.ipynb", *arguments, "-o", "r.json"]
        done = subprocess.run(command, capture_output=True, text=True)
        assert (done.returncode, f"Running {SHOWN}.ipynb" in done.stdout) == (0, True), (
            done.stdout + done.stderr
        )
        return perfnb.load("r.json").evidence.checks

    program("git")
    cell = "%%perfcheck log --trace syscalls\nimport os; open(os.fsdecode(b'caf\\xe9'), 'w').close()"
    repository(
        tmp_path, {f"{BAD}.ipynb": [cell], "perfnb.toml": "[regression]\ntime_threshold_percent = 100000\n"}
    )
    assert [check.measurement.notebook for check in gate("--update")] == [f"{SHOWN}.ipynb"]
    assert json.loads(Path("golden_traces/log.json").read_bytes())["notebook"] == f"{SHOWN}.ipynb"
    compared = gate("--against", "HEAD", "--pairs", "3")
    assert [(check.name, check.measurement.notebook) for check in compared] == [
        (name, f"{SHOWN}.ipynb") for name in ("log", "log vs HEAD")
    ]


def test_the_link_between_kernels_changes_nothing():
    one, other = (protocol.Link(end.detach()) for end in socket.socketpair())
    for message in (
        protocol.Collect([BAD], f"/{BAD}/results", ("out",), no_compare=False),
        protocol.Loaded([b"caf\xe9"], [], b"python", [], []),
    ):
        one.send(message)
        assert other.receive() == message
    one.close()
    other.close()


def test_a_progress_line():
    published = []
    display = SimpleNamespace(publish=lambda bundle, *_, **__: published.extend(bundle.values()))
    ProgressBar(SimpleNamespace(kernel=None, display_pub=display), "s", quiet=False).update(
        Progress(BAD, 1, 2)
    )
    assert [SHOWN in text for text in published] == [True, True]


def test_a_probe(monkeypatch):
    adapter = AdapterProbe(DEVICE, error=BAD)
    monkeypatch.setattr("perfnb.collect.gpu.cuda.probe.probe_cuda", lambda: [adapter])
    monkeypatch.setattr("perfnb.collect.gpu.webgpu.probe.probe_wgpu", lambda: f"cannot load {BAD}")
    probe = perfnb.probe()
    assert (repr(probe).count(SHOWN), probe.frame["name"].tolist()) == (3, [SHOWN])


def test_only_what_holds_such_text_is_copied():
    measurement = built({"a": [0.001] * 3}).evidence.checks[0].measurement
    assert printable(measurement) is measurement
    escaped = printable(replace(measurement, notes=(BAD,)))
    assert escaped.notes == (SHOWN,) and escaped.variants is measurement.variants
