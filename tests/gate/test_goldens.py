"""Golden traces, through the Python API and through the gate."""

import json
import os
import subprocess
import sys
import time
import xml.etree.ElementTree as ElementTree
from pathlib import Path

import nbformat
import pytest
from hypothesis import given
from hypothesis import strategies as st
from nbclient import NotebookClient
from notebook_builder import notebook

import perfnb
from perfnb.cli.main import main
from perfnb.formats.golden import golden_path, read_baseline

ROOT = Path(__file__).parents[2]
FIXTURE = ROOT / "tests/fixtures/golden-v1.json"
READ = "%%perfcheck read\nwith open('data', 'rb', buffering={}) as f:\n    while f.read(1): pass"

pytestmark = pytest.mark.usefixtures("tracing")


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("data").write_bytes(bytes(500))


def calls(count, name="calls", call=os.getppid, **options):
    def work():
        for _ in range(count):
            call()

    return perfnb.check(work, name, **options)


def golden_findings(report):
    findings = report.findings[report.findings["rule"].str.startswith("golden")]
    return findings[findings["rule"] != "golden time"]


def edit(change, name="calls"):
    path = Path("golden_traces", f"{name}.json")
    data = json.loads(path.read_text())
    change(data)
    path.write_text(json.dumps(data))


def test_only_an_update_writes_and_the_file_is_small_sorted_and_portable(tmp_path):
    assert golden_findings(calls(100)).empty
    assert not Path("golden_traces").exists()
    assert calls(100, update_golden=True).status == "pass"
    text = Path("golden_traces/calls.json").read_text()
    assert text == json.dumps(json.loads(text), indent=2, sort_keys=True) + "\n"
    assert len(text) < 1000
    assert str(tmp_path) not in text
    assert perfnb.load("golden_traces/calls.json").metrics.loc["calls", "syscalls.getppid"] == 100


@pytest.mark.parametrize(
    ("count", "call", "status", "words"),
    [
        (100, os.getppid, "pass", "no count has grown"),
        (113, os.getppid, "pass", "no count has grown"),
        (114, os.getppid, "fail", "syscalls.getppid grew from 100 to 114, mostly on line"),
        (10, os.getppid, "pass", "syscalls.getppid fell from 100 to 10"),
        (2, os.getuid, "pass", "syscalls.getppid is gone (it was 100); syscalls.getuid is new"),
        (9, os.getuid, "fail", "syscalls.getuid is new, at 9"),
        (900, os.sched_yield, "pass", "gone"),
    ],
)
def test_counts_are_gated_with_slack(count, call, status, words):
    calls(100, update_golden=True)
    ((found, message),) = golden_findings(calls(count, call=call))[["status", "message"]].to_numpy()
    assert (found, words in message) == (status, True), message


def test_peak_memory_is_gated():
    perfnb.check(lambda: bytearray(10_000_000), "m", update_golden=True)
    assert list(golden_findings(perfnb.check(lambda: bytearray(20_000_000), "m"))["rule"]) == [
        "golden memory"
    ]


def test_what_the_golden_holds_must_be_measured():
    calls(100, update_golden=True)
    assert list(golden_findings(calls(1, trace="memory"))["status"]) == ["unmeasured"]
    assert "unmeasured" in list(golden_findings(calls(100, trace_limit=50))["status"])


def test_a_named_check_without_a_golden_is_unmeasured_once_there_are_any():
    calls(1, update_golden=True)
    assert calls(1, "other").status == "unmeasured"
    assert calls(1, None).status == "pass"
    Path("golden_traces/calls.json").write_text("=== banner ===")
    assert "banner" in golden_findings(calls(1))["message"].iloc[0]


def test_a_run_with_no_time_for_a_warm_trace_writes_none():
    report = perfnb.check(lambda: time.sleep(0.4), "nap", max_time=1, update_golden=True)
    assert "raise --max-time" in golden_findings(report)["message"].iloc[0]
    assert not Path("golden_traces/nap.json").exists()


@pytest.mark.parametrize("options", [{"budgets": "syscalls<1"}, {"trace_limit": 5}])
def test_a_failed_or_partial_run_writes_none(options):
    assert "not written" in golden_findings(calls(10, update_golden=True, **options))["message"].iloc[0]
    assert not Path("golden_traces").exists()


def test_a_machine_that_cannot_trace_does_not_weaken_a_golden(monkeypatch):
    calls(10, update_golden=True)
    monkeypatch.setattr("perfnb.collect.syscalls.tracer.known_obstacle", lambda: "ptrace is denied")
    assert "would lose its syscalls" in golden_findings(calls(10, update_golden=True))["message"].iloc[0]


def test_an_update_leaves_another_project_s_golden_trace(tmp_path):
    calls(10, update_golden=True)
    (path,) = tmp_path.glob("golden_traces/*.json")
    path.write_text(theirs := path.read_text().replace('"project": ".."', '"project": "../other"'))
    assert "another project's" in golden_findings(calls(20, update_golden=True))["message"].iloc[0]
    assert path.read_text() == theirs


def test_a_first_import_is_left_out(tmp_path, monkeypatch):
    Path("costly.py").write_text("import os\nfor _ in range(50): os.getuid()")
    monkeypatch.syspath_prepend(tmp_path)
    calls(1, call=lambda: None, once=True, update_golden=True)
    report = calls(1, call=lambda: __import__("costly"), once=True)
    assert (report.metrics.loc["calls", "syscalls.getuid"], list(golden_findings(report)["status"])) == (
        50,
        ["pass"],
    )


def test_an_unnamed_check_has_no_golden():
    with pytest.raises(perfnb.UsageError, match="named check"):
        calls(1, None, update_golden=True)


def test_a_baseline_from_another_cpu():
    Path("perfnb.toml").write_text("[regression]\ntime_threshold_percent = 10")
    calls(100, update_golden=True)
    edit(
        lambda data: (
            data["machine"].update(cpu="Other CPU") or data["variants"]["calls"]["metrics"].update(time=1e-9)
        )
    )
    findings = calls(100).findings.set_index("rule")
    assert "not comparable: cpu was 'Other CPU'" in findings.loc["golden time", "message"]
    assert "fail" not in list(findings["status"])
    assert calls(200).status == "fail"


@pytest.mark.parametrize(
    ("config", "status"),
    [
        ("", "warn"),
        ("[regression]\ntime_threshold_percent = 10", "fail"),
        ("[regression]\ntime_threshold_percent = 10\n[ci]\nfail_on_regression = false", "warn"),
    ],
)
def test_stored_time_fails_only_where_the_config_says_and_twice(config, status):
    Path("perfnb.toml").write_text(config)
    calls(100, update_golden=True)
    edit(lambda data: data["variants"]["calls"]["metrics"].update(time=1e-9))
    report = calls(100, margin="99%")  # with this margin no run counts as contended
    assert report.findings.set_index("rule").loc["golden time", "status"] == status
    assert bool(report.evidence.checks[0].measurement.second_samples.runs) == bool(config)


@pytest.mark.parametrize(
    ("stored", "others", "status"), [(0.02, 1.0, "warn"), (0.02, 0.0, "fail"), (0.002, 1.0, "fail")]
)
def test_beside_other_processes_only_a_gross_slowdown_fails(monkeypatch, stored, others, status):
    Path("perfnb.toml").write_text("[regression]\ntime_threshold_percent = 10")
    calls(1, update_golden=True)
    edit(lambda data: data["variants"]["calls"]["metrics"].update(time=stored))
    monkeypatch.setattr("perfnb.checks.reruns.others_load", lambda seconds: others)
    report = perfnb.check(lambda: time.sleep(0.042), "calls", margin="99%")
    assert report.findings.set_index("rule").loc["golden time", "status"] == status


def test_a_slowdown_that_passes_is_not_confirmed(monkeypatch):
    Path("perfnb.toml").write_text("[regression]\ntime_threshold_percent = 10")
    calls(1, update_golden=True)
    edit(lambda data: data["variants"]["calls"]["metrics"].update(time=0.005))
    Path("slow").touch()
    monkeypatch.setattr("perfnb.checks.reruns.others_load", lambda seconds: os.remove("slow") or 0.0)
    report = perfnb.check(lambda: os.path.exists("slow") and time.sleep(0.01), "calls", margin="99%")
    finding = report.findings.set_index("rule").loc["golden time"]
    assert (finding["status"], "did not confirm" in finding["message"]) == ("warn", True)


def test_a_baseline_has_its_own_deviation_and_may_be_a_summary():
    Path("old.txt").write_text(
        "% time     seconds  usecs/call     calls    errors syscall\n"
        "------ ----------- ----------- --------- --------- ----------------\n"
        "100.00    0.000100           1       100           getppid\n"
        "------ ----------- ----------- --------- --------- ----------------\n"
        "100.00    0.000100           1       100           total\n"
    )
    Path("perfnb.toml").write_text(
        "[regression]\nsyscall_threshold_percent = 1\n"
        "[[golden_traces.baselines]]\nname = 'calls'\nfile = 'old.txt'\nmax_deviation_percent = 50"
    )
    assert [list(golden_findings(calls(count))["status"]) for count in (150, 160)] == [["pass"], ["fail"]]


def test_the_renacer_format_on_request():
    Path("perfnb.toml").write_text("[golden_traces]\ndirectory = 'kept'\nformat = 'renacer-json-v1'")
    calls(20, update_golden=True)
    data = json.loads(Path("kept/calls.json").read_text())
    assert (data["format"], len(data["syscalls"])) == ("renacer-json-v1", 20)
    assert [list(golden_findings(calls(count))["status"]) for count in (20, 40)] == [["pass"], ["fail"]]


@given(
    st.text(min_size=1, max_size=300) | st.sampled_from(["../x", "..", "/etc/x", "a\\..\\b", ".hidden"]),
    st.text(),
)
def test_no_name_leaves_the_folder_or_meets_another(name, other):
    path = golden_path(Path("/goldens"), name)
    assert (path.resolve().parent, path.name[0] != ".", len(path.name) < 120) == (
        Path("/goldens"),
        True,
        True,
    )
    assert (golden_path(Path("/goldens"), other) == path) == (other == name)


def test_version_1_opens_whole():
    golden = read_baseline(FIXTURE, "any")
    assert (golden.name, golden.notebook, golden.machine["cpu"]) == ("read", "n.ipynb", "Test CPU")
    assert golden.variants["read"].metrics == {
        "memory": 9000,
        "syscalls": 3,
        "syscalls.read": 3,
        "time": 0.001,
    }
    assert golden.variants["read"].lines == {"read": {3: 2, 10: 1}}
    assert perfnb.load(FIXTURE).syscalls[["line", "calls"]].to_numpy().tolist() == [[10, 1], [3, 2]]


WRITER = """
import sys
from pathlib import Path
from perfnb.formats.golden import write_golden
from perfnb.model.golden import Golden, GoldenVariant
golden = Golden(sys.argv[1], {"v": GoldenVariant({f"syscalls.n{i}": i for i in range(2000)})})
while True:
    write_golden(Path("g.json"), golden)
    print(flush=True)
"""


def test_two_writers_and_a_kill_leave_a_whole_file():
    for _ in range(3):
        writers = [subprocess.Popen([sys.executable, "-c", WRITER, name], stdout=-1) for name in ("a", "bbb")]
        for writer in writers:
            writer.stdout.readline()
        try:
            assert all(
                len(read_baseline(Path("g.json"), "").variants["v"].metrics) == 2000 for _ in range(20)
            )
        finally:
            for writer in writers:
                writer.kill()
                writer.communicate()
        assert read_baseline(Path("g.json"), "").name in ("a", "bbb")


def test_removing_the_buffer_fails_the_gate_and_names_the_line(capsys):
    assert main(["check", notebook(READ.format(-1), "%%perfcheck\nunnamed = 1"), "--update"]) == 0
    before = Path("golden_traces/read.json").read_text()
    assert (os.listdir("golden_traces"), json.loads(before)["notebook"]) == (["read.json"], "n.ipynb")
    assert main(["check", "n.ipynb"]) == 0
    unbuffered = READ.format(0).replace("read\n", "read --update-golden\n")  # a flag left in blesses nothing
    assert main(["check", notebook(unbuffered), "-o", "r.json", "-o", "r.md"]) == 1
    finding = golden_findings(perfnb.load("r.json")).iloc[0]
    assert (finding["rule"], finding["observed"], finding["line"]) == ("golden syscalls.read", 501, 3)
    assert "line 3" in Path("r.md").read_text()
    assert Path("golden_traces/read.json").read_text() == before


def test_the_magic_and_the_gate_share_config_and_goldens():
    Path("pyproject.toml").write_text("[tool.perfnb.performance.budgets]\nread = { max_syscalls = 99 }")
    path = notebook("import os; os.chdir('..')", READ.format(-1), path="sub/n.ipynb")
    book = nbformat.read(path, 4)
    book.cells[-1].source = book.cells[-1].source.replace("read\n", "read --update-golden\n")
    NotebookClient(book, kernel_name="python3", resources={"metadata": {"path": "sub"}}).execute()
    assert "budget syscalls<=99" in book.cells[-1].outputs[0].data["text/plain"]
    assert main(["check", path, "-o", "r.json"]) == 0
    assert {"budget syscalls<=99", "golden"} <= set(perfnb.load("r.json").findings["rule"])


def test_a_check_that_was_removed_or_renamed_is_no_pass(capsys):
    assert main(["check", notebook(READ.format(-1)), "--update"]) == 0
    assert main(["check", notebook(READ.format(-1).replace("read\n", "renamed\n")), "-o", "r.json"]) == 1
    assert [(check.name, check.status) for check in perfnb.load("r.json").checks] == [
        ("renamed", "unmeasured"),
        ("read", "fail"),
    ]
    assert main(["check", "n.ipynb", "--update"]) == 0
    assert os.listdir("golden_traces") == ["renamed.json"]
    os.remove("n.ipynb")
    assert main(["check", notebook("%%perfcheck\nx = 1", path="other.ipynb")]) == 0
    assert main(["check", ".", "--allow-unmeasured"]) == 1


@pytest.mark.parametrize(
    ("cells", "status"),
    [
        ((READ.format(-1), "1 / 0"), 2),
        ((READ.format(-1),) * 2, 2),
        (("%%perfcheck a --budget time<1ns\n1",), 1),
    ],
    ids=["error", "same name twice", "failed"],
)
def test_a_bad_run_updates_nothing(cells, status):
    assert main(["check", notebook(*cells), "--update"]) == status
    assert not Path("golden_traces").exists()


def test_counts_that_depend_on_timing_are_left_out():
    cell = (
        "%%perfcheck noisy\nimport subprocess\nwith open('log', 'w') as f:\n"
        "    for i in range(40): print(i, flush=True); f.write('x')\n"
        "subprocess.run(['seq', '200000'], capture_output=True);"
    )
    assert main(["check", notebook(cell), "--update"]) == 0
    metrics = json.loads(Path("golden_traces/noisy.json").read_text())["variants"]["noisy"]
    assert not any("4" in lines for lines in metrics["lines"].values())
    assert metrics["metrics"]["syscalls.read"] < 15


def test_the_line_is_right_after_an_insertion():
    def old():
        [os.getppid() for _ in range(300)]

    def new():
        [os.getppid() for _ in range(100)]
        [os.getppid() for _ in range(300)]

    perfnb.check(old, "moved", update_golden=True)
    assert golden_findings(perfnb.check(new, "moved"))["line"].iloc[0] == new.__code__.co_firstlineno + 1


def test_the_python_functions_obey_the_gate():
    cell = (
        "import os, perfnb; os.chdir('/')\nr = perfnb.check(lambda: "
        "[os.getppid() for _ in range({})], 'fn'{})"
    )
    assert main(["check", notebook(cell.format(1, "")), "--update"]) == 0
    before = Path("golden_traces/fn.json").read_text()
    assert main(["check", notebook(cell.format(99, ", update_golden=True"))]) == 1
    assert Path("golden_traces/fn.json").read_text() == before
    assert main(["check", notebook(cell.format(1, "")), "-o", "golden_traces/fn.json"]) == 2


def test_an_update_keeps_the_golden_of_a_check_that_did_not_succeed():
    assert main(["check", notebook("%%perfcheck a\n1", "%%perfcheck b\n1"), "--update"]) == 0
    assert (
        main(["check", notebook("%%perfcheck a\n1", "%%perfcheck c --budget time<1ns\n1"), "--update"]) == 1
    )
    assert sorted(os.listdir("golden_traces")) == ["a.json", "b.json"]


def test_a_new_config_does_not_orphan_goldens_in_silence(capsys):
    assert main(["check", notebook("%%perfcheck load\n1", path="books/n.ipynb"), "--update"]) == 0
    Path("perfnb.toml").write_text("[performance.budgets]\nlaod = { max_syscalls = 1 }")
    assert main(["check", "books"]) == 1
    out = " ".join(capsys.readouterr().out.split())
    assert "outside the project's golden folder" in out
    assert "no such check ran; did you mean 'load'?" in out


def test_a_trace_is_never_overwritten_by_its_own_golden():
    Path("golden_traces").mkdir(), Path("perfnb.toml").touch()
    text = json.dumps({"format": "renacer-json-v1", "syscalls": [{"name": "read", "args": [], "result": 0}]})
    Path("golden_traces/m.json").write_text(text)
    assert main(["check", "golden_traces/m.json", "--update"]) == 2
    assert Path("golden_traces/m.json").read_text() == text


def test_each_cell_has_its_own_budget_and_junit_case():
    Path("perfnb.toml").write_text(
        "[performance.budgets]\nsteady = { max_syscalls = 1 }\nnoisy = { max_syscalls = 50 }\n"
        "[reporting]\nformats = ['json', 'markdown', 'junit']\noutput_dir = 'out'"
    )
    cells = [f"%%perfcheck {name}\nfor _ in range(9): os.getppid()" for name in ("steady", "noisy")]
    assert main(["check", notebook("import os", *cells)]) == 1
    assert sorted(os.listdir("out")) == ["perfnb-report.json", "perfnb-report.md", "perfnb-report.xml"]
    cases = ElementTree.parse("out/perfnb-report.xml").iter("testcase")
    assert {case.get("name"): case.find("failure") is not None for case in cases} == {
        "steady": True,
        "noisy": False,
    }


def test_the_projects_own_goldens_hold():
    arguments = [
        ROOT / "notebooks/quickstart.ipynb",
        "--config",
        ROOT / "golden_traces/perfnb.toml",
        "-o",
        "r.json",
    ]
    assert main(["check", *map(str, arguments)]) == 0
    findings = golden_findings(perfnb.load("r.json"))
    assert dict(zip(findings["check"], findings["status"], strict=True)) == dict.fromkeys(
        ("revenue", "count_lines", "sort", "append"), "pass"
    )
