"""pytest --perfnb-against, on real git repositories and in real pytest runs."""

import os
import re
import subprocess
import sys
from types import SimpleNamespace
from xml.etree import ElementTree

import pytest
from git_builder import fingerprint, git, repository, write

import perfnb

LIBRARY = """
def work(size):
    return [sum(range(size)) for _ in range({turns})][0]

def gain():
    return [sum(range(500)) for _ in range(31 - {turns})][0]

def answer():
    return {turns}

def drain(values):
    assert values
    while values:
        values.pop()
    return "drained"
"""
BEFORE, AFTER = LIBRARY.format(turns=1), LIBRARY.format(turns=30) + "\ndef novel():\n    return 1\n"
SUITE = """
import asyncio, gc, os
import pytest
import library
from sizes import SIZE

pytestmark = pytest.mark.perfnb(max_time="1s", trace="none")

def test_shrunk(benchmark):
    assert benchmark(library.work, size=SIZE) == sum(range(SIZE))

@pytest.mark.benchmark(group="gains", min_rounds=3, disable_gc=True)
def test_gain(benchmark):
    benchmark.extra_info["group"] = benchmark.group
    assert benchmark(lambda: (library.gain(), gc.isenabled()))[1] is False
    assert gc.isenabled() and 0 < benchmark.stats["min"] <= benchmark.stats.stats.mean

def test_wrong(benchmark):
    @benchmark
    def result():
        return library.answer()

class TestSame:
    @pytest.mark.parametrize("path", [__file__])
    def test_it(self, benchmark, path):
        asyncio.run(asyncio.sleep(0))
        benchmark(len, "same")

def test_pedantic(benchmark):
    values, left = [], []
    def setup():
        values.extend(range(100))
        return (values,), {}
    done = benchmark.pedantic(library.drain, setup=setup, teardown=left.append, rounds=5)
    assert (done, left) == ("drained", [[]])

def test_new(benchmark):
    benchmark(library.novel)

def test_broken(benchmark):
    assert benchmark(int) == 1

def test_fixture(perfcheck):
    assert len(perfcheck(lambda: library.work(500), max_time="1s", trace="none").samples)

def test_plain():
    with open(os.environ["WITNESS"], "a") as file:
        file.write("x")
"""
SETTINGS = (
    "[pytest]\npythonpath = src\naddopts = --strict-markers --benchmark-disable --benchmark-min-rounds=3"
)
CONFTEST = "def pytest_benchmark_update_json(config, benchmarks, output_json): pass"
# Identical code must not fail by chance, and the slowdowns here are thirtyfold.
CONFIG = "[regression]\ntime_threshold_percent = 200\n"
WITHOUT = ("-p", "no:benchmark")


@pytest.fixture(scope="module", autouse=True)
def needs_git(program):
    program("git")


def run_pytest(root, *arguments, **environment):
    command = [sys.executable, "-m", "pytest", "-rA", "-p", "no:cacheprovider", *map(str, arguments)]
    environment = os.environ | {"COLUMNS": "400"} | environment
    environment.pop("PYTHONDONTWRITEBYTECODE", None)  # dozens of processes start sooner
    done = subprocess.run(command, cwd=root, capture_output=True, text=True, env=environment)
    found = re.findall(r"^(PASSED|FAILED|ERROR) \S+::test_(\w+)\S*(?: - (.*))?$", done.stdout, re.M)
    return SimpleNamespace(
        status=done.returncode,
        out=done.stdout + done.stderr,
        outcomes={test: outcome for outcome, test, _ in found},
        reasons={test: reason for _, test, reason in found},
    )


def project(home, config=CONFIG):
    files = {"pytest.ini": SETTINGS, "perfnb.toml": config, "tests/conftest.py": CONFTEST}
    old_suite = "def test_shrunk(benchmark): 1 / 0"
    root = repository(
        home / "project",
        {**files, "src/library.py": BEFORE, "tests/test_it.py": old_suite, "tests/sizes.py": "SIZE = 50_000"},
    )
    write(root, {"src/library.py": AFTER, "tests/test_it.py": SUITE, "tests/sizes.py": "SIZE = 500"})
    return root


@pytest.fixture(scope="module")
def change(tmp_path_factory):
    """One run of a whole suite, without pytest-benchmark."""
    home = tmp_path_factory.mktemp("suite")
    root = project(home)
    before = fingerprint(root)
    reports = [f"--perfnb-report={home}/r.md", f"--perfnb-report={home}/r.json", f"--junitxml={home}/r.xml"]
    arguments = (*WITHOUT, "--perfnb-against", "main", "--perfnb-pairs=5", *reports, root / "tests")
    run = run_pytest(root, *arguments, WITNESS=str(home / "witness"))
    run.home, run.is_untouched = home, fingerprint(root) == before
    return run


def test_each_test_gets_its_own_outcome(change):
    failed = dict.fromkeys(("shrunk", "wrong", "new", "broken", "fixture"), "FAILED")
    assert change.outcomes == failed | dict.fromkeys(("gain", "it", "pedantic", "plain"), "PASSED"), (
        change.out
    )
    cases = ElementTree.parse(change.home / "r.xml").iter("testcase")
    assert sorted(case.find("failure") is not None for case in cases) == [False] * 4 + [True] * 5


def test_the_summary_line_gives_the_reason(change):
    assert "past the threshold" in change.reasons["shrunk"] and "main" in change.reasons["fixture"]
    assert change.reasons["wrong"].startswith("outputs: ")
    assert re.match("not compared: in main, the test raised AttributeError.*novel", change.reasons["new"])
    assert re.search(r"^FASTER +test_gain: [\d.]+× faster than main", change.out, re.M)


def test_todays_suite_runs_on_both_sides(change):
    (comparison,) = perfnb.load(change.home / "r.json")["test_shrunk vs main"].evidence.checks[0].comparisons
    assert comparison.verdict == "slower" and comparison.outputs == "equal"


def test_only_benchmarks_run_again_and_only_in_copies(change):
    assert (change.home / "witness").read_text() == "x" and change.is_untouched


def test_the_report_for_a_pull_request(change):
    text = (change.home / "r.md").read_text().replace("\\", "")
    assert text.count("test_shrunk") == text.count("test_gain") == text.count("|---|---|---|---|") == 1
    assert text.index("test_shrunk") < text.index("test_new") < text.index("test_gain")
    assert "test_broken failed" in text and "1 is faster" in text


@pytest.mark.parametrize("workers", ["0", "2"])
def test_beside_pytest_benchmark(tmp_path, library, workers):
    library("pytest_benchmark")
    arguments = ("--perfnb-against=main", "-k", "shrunk or pedantic", "-n", workers)
    run = run_pytest(project(tmp_path), *arguments)
    assert run.outcomes == {"shrunk": "FAILED", "pedantic": "PASSED"}, run.out
    assert re.search("^PASS +test_pedantic: .*main", run.out, re.M)


def test_without_the_flag_the_benchmark_fixture_is_left_alone(tmp_path, library):
    library("pytest_benchmark")
    root = project(tmp_path, CONFIG + "[profiling]\ncompare_with_baseline = true")
    theirs = (
        "\ndef test_theirs(benchmark): assert type(benchmark).__name__ == 'BenchmarkFixture'; benchmark(int)"
    )
    late = "\ndef test_late(request): test_fixture(request.getfixturevalue('perfcheck'))"
    write(root, {"tests/test_it.py": SUITE + theirs + late})
    run = run_pytest(root, "-k", "theirs or shrunk or late")
    assert run.outcomes == {"theirs": "PASSED", "shrunk": "PASSED", "late": "FAILED"}, run.out
    assert "past the threshold" in run.reasons["late"]
    assert run_pytest(root, "-k", "fixture", "--perfnb-no-against").outcomes == {"fixture": "PASSED"}
    absent = run_pytest(root, "-k", "shrunk", *WITHOUT, "-o", "addopts=", "--noconftest")
    assert "fixture 'benchmark' not found" in absent.out


def test_a_comparison_that_is_not_made_is_no_pass(tmp_path):
    root = project(tmp_path, '[profiling]\ncompare_with_baseline = true\nbaseline_branch = "gone"')
    plainly = (*WITHOUT, "-o", "addopts=", "--noconftest", "-k", "fixture")
    run = run_pytest(root, *plainly)
    assert run.status == 1 and "no revision 'gone'" in run.reasons["fixture"], run.out
    assert run_pytest(root, *plainly, "--perfnb-allow-unmeasured").status == 0
    run = run_pytest(root, "--perfnb-against", "mian")
    assert run.status == 4 and "did you mean 'main'" in run.out and not run.outcomes
    run = run_pytest(root, *WITHOUT, "--perfnb-against", "main", "--benchmark-skip", "-k", "shrunk")
    assert run.status == 1 and "Nothing was compared" in run.out
    write(root, {"tests/test_it.py": SUITE + "\nfrom library import novel"})
    run = run_pytest(root, "--perfnb-against", "main", "-k", "pedantic")
    assert run.status == 1 and "in main, its file raised ImportError" in run.reasons["pedantic"], run.out


def test_a_branch_that_is_behind_is_held_against_the_merge_base(tmp_path):
    root = project(tmp_path)
    git(root, "add", ".")
    git(root, "commit", "-qm", "slow")
    git(root, "branch", "behind")
    write(root, {"src/library.py": BEFORE})
    git(root, "commit", "-qam", "quick again")
    git(root, "checkout", "-q", "behind")
    write(root, {"tests/n.ipynb": ["%%perfcheck cell --max-time 1s --trace none\nsum(range(500))"]})
    run = run_pytest(root / "tests", "--perfnb", "--perfnb-against", "main", "-k", "shrunk or ipynb")
    assert run.status == 0 and re.search("perfnb: 2 checks", run.out), run.out


def test_tests_that_share_a_name_are_not_mistaken_for_each_other(tmp_path):
    root = project(tmp_path)
    test = "class Test{}:\n    def test_{}(self, perfcheck): perfcheck({}, 'same', max_time='1s')\n"
    suite = test.format("A", "a", "library.novel") + test.format("B", "b", "lambda: library.work(500)")
    write(root, {"tests/test_it.py": "import library\n" + suite})
    run = run_pytest(root, "--perfnb-against", "main")
    assert "AttributeError" in run.reasons["a"] and "past the threshold" in run.reasons["b"], run.out


def test_a_slowdown_in_the_tests_own_code_is_a_separate_result(tmp_path):
    test = "def test_it(perfcheck): perfcheck(lambda: max(range({})) > 0, max_time='1s', trace='none')"
    root = repository(tmp_path, {"test_it.py": test.format(1_000), "perfnb.toml": CONFIG})
    write(root, {"test_it.py": test.format(30_000)})
    run = run_pytest(root, "--perfnb-against", "main")
    assert run.outcomes == {"it": "FAILED"} and "benchmark's own code" in run.reasons["it"], run.out


def test_a_test_that_fails_only_in_its_copy_does_not_stop_the_others(tmp_path):
    root = project(tmp_path)
    fussy = "\ndef test_fussy(benchmark): assert 'PERFNB_SIDE' not in os.environ; benchmark(int)"
    write(root, {"tests/test_it.py": SUITE + fussy})
    run = run_pytest(root, "--perfnb-against", "main", "-k", "fussy or pedantic")
    assert run.outcomes == {"fussy": "FAILED", "pedantic": "PASSED"}, run.out
    assert "the working tree's copy, the test raised AssertionError" in run.reasons["fussy"]
