"""perfnb check --against, on real git repositories and in real kernels."""

import contextlib
import io
import os
import py_compile
import signal
import site
import subprocess
import sys
import tempfile
import time
import venv
from pathlib import Path
from types import SimpleNamespace
from xml.etree import ElementTree

import psutil
import pytest
from git_builder import fingerprint, git, repository, write

import perfnb
from perfnb.cli.main import main
from perfnb.revisions.panel import revisions_panel

LIBRARY = """import functools, os
import numpy as np

def same():
    return sum(range(500))

def slow():
    return [sum(range(200)) for _ in range({turns})][0]

def wrong():
    return {{"SQUARES".lower(): np.arange(9) ** {power}}}

def chatty():
    return [os.getppid() > 0 for _ in range({calls})][0]

def tidy(values):
    {tidy}

def unique(words):
    return list(set(words))[:{turns}]

class Money:
    def __init__(self, cents):
        self._{word} = cents

    def __eq__(self, other):
        return self._{word} == other._{word}

def refactored():
    return Money(5), sorted([1, 2], reverse={power} == 1)

@functools.cache
def memoised():
    return sum(range(1_000_000))

def log():
    with open("log.txt", "a") as file:
        file.write("{word}\\n")
    with open("log.txt") as file:
        return len(file.readlines())
"""
BEFORE = {"turns": 1, "power": 2, "calls": 1, "tidy": "values.sort()", "word": "old"}
AFTER = {"turns": 30, "power": 1, "calls": 50, "tidy": "sorted(values)", "word": "new"}
QUICK = "--max-time 0.15s"
IMPORTS = "import os, library\nnumbers, words = [3, 1, 2], list(map(str, range(99)))"
SHARED = [
    f"%%perfcheck same {QUICK}\n# variant: loop\nlibrary.same()\n# variant: formula\n499 * 250",
    "%%perfcheck slow --max-time 1s\nlibrary.slow()",
    f"%%perfcheck wrong {QUICK}\nout = library.wrong()",
    f"%%perfcheck chatty {QUICK}\nlibrary.chatty()",
    f"%%perfcheck tidy {QUICK}\nlibrary.tidy(numbers)",
    "%%perfcheck refactored --once --ignore order\nlibrary.refactored()",
    f"%%perfcheck noise {QUICK}\nos.urandom(16)",
    f"%%perfcheck unique {QUICK}\nlibrary.unique(words)",
    f"%%perfcheck memoised {QUICK}\nlibrary.memoised()",
    "open(os.environ['PROJECT'] + '/data/runs.txt', 'a').write('x')",
    "%%perfcheck log\nlibrary.log()",
    "assert open('../data/input.csv').read() == '1,2'",
]
CHOSEN = f"%%perfcheck chosen {QUICK} {{}}\nout = library.wrong()\nlen(out)"
DANGER = "open(os.environ['WITNESS'], 'w').close()"


@pytest.fixture(scope="module", autouse=True)
def needs_git(program):
    program("git")


@pytest.fixture(scope="module", autouse=True)
def with_bytecode():
    """As users have it. It could carry one side's code to the other, and dozens of kernels start sooner."""
    with pytest.MonkeyPatch.context() as patch:
        patch.delenv("PYTHONDONTWRITEBYTECODE", raising=False)
        yield


@pytest.fixture
def scratch(monkeypatch):
    """Where perfnb's temporary folders go. It is short, as a socket's path must be."""
    with tempfile.TemporaryDirectory() as folder:
        monkeypatch.setenv("TMPDIR", folder)
        monkeypatch.setattr(tempfile, "tempdir", folder)
        yield Path(folder)


@pytest.fixture(scope="module")
def change(tmp_path_factory, tracing):
    """One run of the gate over a change that has every kind of fault."""
    home = tmp_path_factory.mktemp("change")
    root = repository(
        home / "project",
        {
            "src/library.py": LIBRARY.format(**BEFORE),
            "nb/work.ipynb": [IMPORTS, *SHARED, "%%perfcheck gone\n2", CHOSEN.format(""), DANGER],
            "nb/deleted.ipynb": ["%%perfcheck old\n1"],
            ".gitignore": "data/\n__pycache__/\n",
        },
    )
    write(
        root,
        {
            "src/library.py": LIBRARY.format(**AFTER),
            "nb/work.ipynb": [
                IMPORTS,
                *SHARED,
                CHOSEN.format("--compare out"),
                f"%%perfcheck added {QUICK}\n1",
                (DANGER, "perfnb-skip"),
            ],
            "nb/deleted.ipynb": None,
            "nb/log.txt": "first\n",
            "data/input.csv": "1,2",
        },
    )
    git(root, "add", "src")
    # Bytecode that is never checked against its source would pass for either revision's.
    py_compile.compile(
        root / "src/library.py", invalidation_mode=py_compile.PycInvalidationMode.UNCHECKED_HASH
    )
    before, said = fingerprint(root), io.StringIO()
    with (
        pytest.MonkeyPatch.context() as patch,
        contextlib.redirect_stdout(said),
        tempfile.TemporaryDirectory() as tmp,
    ):
        patch.chdir(root)
        patch.setenv("PYTHONPATH", str(root / "src"))
        patch.setenv("PROJECT", str(root))
        patch.setenv("WITNESS", str(home / "witness"))
        patch.setattr(tempfile, "tempdir", tmp)
        outputs = [
            word for name in ("r.json", "r.xml", "r.html", "r.md") for word in ("-o", str(home / name))
        ]
        status = main(["check", "nb", "--against", "main", "--pairs", "3", *outputs])
        left = os.listdir(tmp)
    report = perfnb.load(home / "r.json")
    assert not report.evidence.problems
    return SimpleNamespace(
        home=home, root=root, before=before, said=said.getvalue(), status=status, report=report, left=left
    )


def finding(report, rule):
    (row,) = report.findings.query("rule == @rule").itertuples()
    return row


def test_a_slower_library_fails_with_the_same_syscalls(change):
    slow = change.report["slow vs main"]
    row = slow.comparisons.loc["working tree"]
    assert (change.status, change.report["slow"].status) == (1, "pass")
    assert (row.verdict, row.pairs, row.outputs) == ("slower", 3, "equal") and row.ratio > 5
    assert (finding(slow, "against time").status, finding(slow, "against counts").status) == ("fail", "pass")
    assert list(slow.metrics["syscalls"]) == [0, 0]


def test_samples_are_interleaved_in_random_order(change):
    samples = change.report.samples.query("check.str.endswith('vs main')")
    orders = {tuple(taken) for _, taken in samples.groupby(["check", "round"])["variant"]}
    assert orders == {("main", "working tree"), ("working tree", "main")}


def test_unchanged_code_does_not_fail(change):
    same = change.report["same [loop] vs main"]
    assert same.comparisons.loc["working tree", "outputs"] == "equal"
    assert 0.5 < same.comparisons.loc["working tree", "ratio"] < 2
    assert finding(same, "against counts").status == "pass"


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("wrong", "7 of 9 values differ: out[<key 0>][2]"),
        ("tidy", "numbers has the same items in another order"),
        ("unique", "30"),  # its order depends on the hash seed
        ("chosen", "out[<key 0>][2]"),  # only today's cell says --compare out
    ],
)
def test_a_wrong_result_fails(change, name, words):
    row = finding(change.report[f"{name} vs main"], "outputs")
    assert row.status == "fail" and words in row.message


def test_no_file_holds_a_key_of_the_results(change):
    assert [path.name for path in change.home.glob("r.*") if "squares" in path.read_text("utf-8")] == []


def test_neither_a_renamed_private_attribute_nor_an_ignored_order_fails(change):
    row = finding(change.report["refactored vs main"], "outputs")
    assert (
        row.status == "inconclusive" and "result[0] is a Money that differs only in attributes" in row.message
    )


def test_results_that_vary_by_themselves_are_not_blamed_on_the_change(change):
    noise = change.report["noise vs main"]
    assert noise.comparisons.loc["working tree", "outputs"] == "unchecked"
    assert finding(noise, "outputs").status == "inconclusive" and "vary from process to process" in " ".join(
        repr(noise).split()
    )


def test_times_that_a_cache_answers_for_are_told_so(change):
    warnings = change.report["memoised vs main"].findings.query("rule == 'warm_cache'")
    assert list(warnings["variant"]) == ["main", "working tree"]
    assert "warm_cache" not in set(change.report["slow vs main"].findings["rule"])


def test_more_syscalls_fail(change):
    row = finding(change.report["chatty vs main"], "against syscalls.getppid")
    assert (row.status, row.line) == ("fail", 2)
    assert "grew from 1 to 50" in row.message and "golden" not in row.message


def test_a_check_with_side_effects_runs_once_in_each_kernel_on_fresh_data(change):
    log = change.report["log vs main"]
    assert len(log.samples) == 6 and set(log.samples["runs"]) == {1}
    assert log.comparisons.loc["working tree", "outputs"] == "equal"
    assert "tracing added" not in repr(log) and log.metrics["syscalls.write"].tolist() == [1, 1]


def test_a_new_check_is_compared_and_a_removed_one_is_listed(change):
    assert change.report["added vs main"].comparisons.loc["working tree", "pairs"] == 3
    for name in ("gone", "nb/deleted.ipynb"):
        row = finding(change.report[f"{name} vs main"], "against")
        assert row.status == "warn" and row.message.startswith("removed")
    edited = [check.name for check in change.report.checks if check.name.endswith("benchmark")]
    assert edited == ["chosen vs main's benchmark"]  # the checks above the first edit are as they were


def test_nothing_changes_beyond_what_a_plain_run_writes(change):
    after = fingerprint(change.root)
    assert {
        name for name in after.keys() | change.before.keys() if after.get(name) != change.before.get(name)
    } == {"nb/log.txt", "data/runs.txt"}
    assert (change.root / "data/runs.txt").read_text() == "x"
    assert (change.root / "nb/log.txt").read_text() == "first\nnew\n"
    assert not change.left
    assert not (change.home / "witness").exists()  # the tag is only on today's cell
    assert change.said.index("then 3 times at main") < change.said.index("PASS")


def test_the_manifest_and_the_runs_pass_the_public_functions(change):
    slow = change.report["slow vs main"]
    manifest, commit = slow.identity, git(change.root, "rev-parse", "main")
    perfnb.validate_identity(manifest, slow.runs)
    old, new = manifest["baseline"], manifest["candidate"]
    assert (old["source_revision"], new["source_revision"]) == (commit, f"{commit}+changes")
    assert (
        old["binary_sha256"] != new["binary_sha256"]
        and old["source_tree_sha256"] != new["source_tree_sha256"]
    )
    assert {"python", "numpy"} <= old["native_hashes"].keys()
    assert not perfnb.assess_pairs(slow.runs, 3)["accepted"]
    (check,) = slow.evidence.checks
    assert check.measurement.revisions.modules == dict.fromkeys(
        ("baseline", "candidate"), ("src/library.py",)
    )
    panel = revisions_panel(check)
    assert "× slower than main" in panel.headline and "3 process pairs" in panel.headline
    assert [len(table.rows) for table in panel.tables if table.title == "Process pairs"] == [3]


def test_the_reports(change):
    assert perfnb.load(change.home / "r.html") == change.report
    cases = {case.get("name"): case for case in ElementTree.parse(change.home / "r.xml").iter("testcase")}
    assert cases["slow"].find("failure") is None
    assert "past the threshold of 10%" in cases["slow vs main"].find("failure").get("message")
    assert cases["slow vs main"].get("classname") == cases["slow"].get("classname")
    stored = (change.home / "r.json").read_text().replace("perfnb-evidence", "").replace("--perfnb-", "")
    assert "perfnb-" not in stored  # no temporary path


C_SOURCE = "long total(long n) {{ long t = 0; for (long i = 0; i < n; i++) t += i; return t + {extra}; }}"


def test_each_side_is_built_and_a_new_notebook_runs_on_both(program, tmp_path, monkeypatch, capsys):
    config = "[profiling]\ncompare_with_baseline = true\nbuild_command = '{} -shared -fPIC -o core.so core.c'"
    files = {"core.c": C_SOURCE.format(extra=0), "perfnb.toml": config.format(program("cc", "gcc"))}
    monkeypatch.chdir(root := repository(tmp_path / "project", files))
    cells = [
        "import ctypes, perfnb\ncore = ctypes.CDLL('./core.so')",
        "report = perfnb.check(lambda: core.total(100), name='total', max_time=1, repeat=True)",
        "assert len(report.samples)",
        "with perfnb.record('block'):\n    core.total(1)",
        "core.only_today()",
        f"%%perfcheck later {QUICK}\n1",
    ]
    write(root, {"core.c": C_SOURCE.format(extra=1) + "void only_today(void) {}", "n.ipynb": cells})
    assert main(["check", "n.ipynb", "--pairs", "3", "-o", "../r.json"]) == 1, capsys.readouterr().out
    report = perfnb.load("../r.json")
    total = report["total vs main"]
    assert "result differs" in finding(total, "outputs").message
    old, new = (total.identity[arm] for arm in ("baseline", "candidate"))
    assert old["binary_sha256"] != new["binary_sha256"] and old["native_hashes"] == new["native_hashes"]
    assert "-shared" in old["toolchain_identity"] and not Path("core.so").exists()
    assert report["block vs main"].comparisons.loc["working tree", "pairs"] == 3
    later = finding(report["later vs main"], "against")
    assert later.status == "unmeasured" and "raised AttributeError" in later.message


def test_another_environment_is_the_runtime(tmp_path, monkeypatch, capsys):
    venv.create(other := tmp_path / "other", symlinks=True)
    (packages,) = other.glob("lib/*/site-packages")
    lines = (f"import site; site.addsitedir({folder!r})\n" for folder in site.getsitepackages())
    write(packages, {"shared.pth": "".join(lines), "quick.py": ""})
    probe = "import importlib.util\nturns = 1 if importlib.util.find_spec('quick') else 30"
    write(
        tmp_path / "work",
        {"n.ipynb": [probe, f"%%perfcheck w {QUICK}\n[sum(range(200)) for _ in range(turns)][0]"]},
    )
    monkeypatch.chdir(tmp_path / "work")  # which is no repository
    python = "../other/bin/python"
    assert (
        main(["check", "n.ipynb", "--against-python", python, "--expect", "w=faster", "-o", "../r.json"]) == 1
    )
    compared = perfnb.load("../r.json")[f"w vs {python}"]
    assert compared.identity["comparison_kind"] == "runtime" and len(compared.runs) in (10, 20, 40, 80)
    assert [finding(compared, rule).status for rule in ("against time", "expect faster")] == ["fail", "fail"]
    perfnb.validate_identity(compared.identity, compared.runs)


def test_a_baseline_that_loads_the_working_tree_is_refused(tmp_path, monkeypatch, capsys):
    load = f"%run {tmp_path / 'library.py'}\nopen({str(tmp_path / 'log')!r}, 'a').write('x')"
    monkeypatch.chdir(
        repository(tmp_path, {"library.py": "def f(): pass", "n.ipynb": [load, f"%%perfcheck w {QUICK}\n1"]})
    )
    assert main(["check", "n.ipynb", "--against", "HEAD", "-o", "r.json"]) == 2
    said = capsys.readouterr().out
    assert (
        "HEAD loaded library.py from your working tree" in said and "log changed in your working tree" in said
    )
    assert [check.name for check in perfnb.load("r.json").checks] == ["w"]


@pytest.mark.parametrize(("number", "side"), [(signal.SIGINT, "baseline"), (signal.SIGTERM, None)])
def test_an_interrupt_leaves_nothing(tmp_path, scratch, number, side):
    """``side`` is the kernel that is running at the time. ``None`` is the usual run."""
    witness = tmp_path / "witness"
    cell = (
        f"import os, time\nif os.environ.get('PERFNB_SIDE') == {side!r}:\n"
        f"    open({str(witness)!r}, 'w').close(); time.sleep(300)"
    )
    root = repository(tmp_path / "project", {"n.ipynb": [cell, "%%perfcheck w --once --trace none\n1"]})
    before = fingerprint(root)
    command = [sys.executable, "-m", "perfnb", "check", "n.ipynb", "--against", "main"]
    gate = subprocess.Popen(
        command,
        cwd=root,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # a background job ignores it
    )
    try:
        deadline = time.monotonic() + 200
        while not witness.exists():
            assert gate.poll() is None and time.monotonic() < deadline
            time.sleep(0.02)
        kernels = psutil.Process(gate.pid).children(recursive=True)
        assert kernels and os.listdir(scratch)
        gate.send_signal(number)
        assert gate.communicate(timeout=100)[1] == b"perfnb: interrupted\n"
    finally:
        gate.kill()
    assert gate.returncode == 2 and not psutil.wait_procs(kernels, timeout=20)[1]
    assert not os.listdir(scratch) and fingerprint(root) == before


def test_where_only_the_config_asked_the_other_checks_still_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("GIT_CEILING_DIRECTORIES", str(tmp_path.parent))
    config = "[profiling]\ncompare_with_baseline = true\nbaseline_branch = 'main'"
    write(".", {"perfnb.toml": config, "n.ipynb": ["%%perfcheck w --once --budget time<9s\n1"]})
    assert main(["check", "n.ipynb", "-o", "r.json"]) == 1
    assert finding(perfnb.load("r.json"), "budget time<9s").status == "pass"
    row = finding(perfnb.load("r.json"), "against")
    assert row.status == "unmeasured" and "not in a git repository" in row.message


def test_a_failed_build_is_shown(tmp_path, monkeypatch, scratch, capsys):
    monkeypatch.chdir(repository(tmp_path, {"n.ipynb": ["open('ran', 'w')"]}))
    assert main(["check", "n.ipynb", "--against", "main", "--build", "echo no $PERFNB_SIDE; exit 3"]) == 2
    assert "the build for main exited with status 3\n  no baseline" in capsys.readouterr().out
    assert not os.listdir(scratch) and not Path("ran").exists()


@pytest.mark.parametrize(
    ("folder", "flags", "words"),
    [
        ("project", ["--against", "mian"], "has no revision 'mian'; did you mean 'main'?"),
        ("project", ["--against=--all"], "has no revision '--all'"),
        ("project", ["--against", ""], "has no revision ''"),
        ("shallow", ["--against", "HEAD~1"], "shallow clone"),
        ("plain", ["--against", "main"], "not in a git repository"),
        ("project", ["--against", "main", "--against-python", "python"], "give only one of"),
        ("project", ["--against", "main", "--pairs", "2"], "at least 3"),
        ("project", ["--against-python", sys.executable, "--pairs", "4"], "at least 5"),
        ("project", ["--against", "main", "--expect", "w=fastr"], "did you mean 'faster'?"),
        (
            "project",
            ["--against", "main", "--build", "python -m pip -q install -e ."],
            "your own environment",
        ),
        ("project", ["--against", "main", "--build", "make && maturin develop"], "(maturin develop)"),
        ("project", ["--build", "make"], "need --against"),
        ("project", ["--against-python", "no-such-python"], "there is no program"),
        ("project", ["--against-python", "false"], "is not a working Python"),
        ("project", ["--against-python", "../bare"], "lacks perfnb and ipykernel; install perfnb"),
    ],
)
def test_what_cannot_be_compared_is_refused_before_anything_runs(
    places, monkeypatch, capsys, folder, flags, words
):
    monkeypatch.chdir(places / folder)
    monkeypatch.setenv("GIT_CEILING_DIRECTORIES", str(places))
    monkeypatch.delenv("PYTHONPATH", raising=False)
    assert main(["check", "n.ipynb", *flags]) == 2
    said = capsys.readouterr()
    assert words in said.err and "Running" not in said.out


@pytest.fixture(scope="module")
def places(tmp_path_factory):
    home = tmp_path_factory.mktemp("places")
    root = repository(home / "project", {"n.ipynb": ["1"]})
    git(root, "commit", "-q", "--allow-empty", "-m", "second")
    git(home, "clone", "-q", "--depth", "1", root.as_uri(), "shallow")
    write(home / "plain", {"n.ipynb": ["1"]})
    venv.create(home / "bare", symlinks=True)
    return home
