"""The set-ups in which a comparison could pass over a regression, each on a repository of its own."""

import os
from itertools import chain, cycle
from pathlib import Path

import pytest
from git_builder import git, repository, write

import perfnb
from perfnb.cli.main import main
from perfnb.revisions import kernel_pair
from perfnb.revisions.git import Repository
from perfnb.revisions.options import NoBaseline
from perfnb.revisions.panel import revisions_panel

LIBRARY = """def prepare(size):
    return list(range(size))

def total(size):
    values = prepare(size)
    for _ in range({turns}):
        result = sum(value * value for value in values)
    return result > 0
"""
QUICK, SLOW = LIBRARY.format(turns=1), "\n\n" + LIBRARY.format(turns=30)
FLAGS = "--max-time 0.15s"
CELLS = ["import library", f"%%perfcheck work {FLAGS}\nlibrary.total(100)"]


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch, program):
    program("git")
    monkeypatch.delenv("PYTHONDONTWRITEBYTECODE", raising=False)
    (tmp_path / "project").mkdir()
    monkeypatch.chdir(tmp_path / "project")


def gate(*flags, path="n.ipynb"):
    status = main(["check", path, *flags, "-o", "../r.json"])
    return status, {check.name: check for check in perfnb.load("../r.json").evidence.checks}


def time_of(check):
    (found,) = (each for each in check.findings if each.rule == "against time")
    return found


def commit(files):
    write(".", files)
    git(".", "add", *files)
    git(".", "commit", "-qm", "more")
    return git(".", "rev-parse", "HEAD")


HASHING = """KNOWN = [None] * 1_000_000  # it takes far longer to put back than the check takes to run

class Item:
    def __init__(self):
        self.key = tuple(range(20))

    def __hash__(self):
        {body}
"""
PLAIN = HASHING.format(body="return hash(self.key)")
CACHING = HASHING.format(body="KNOWN[0] = known = hash(self.key)\n        return known")
HASH_CELLS = [
    "import library\nitems = [library.Item() for _ in range(300)]",
    "%%perfcheck hashes --no-compare --max-time 0.5s\nfor item in items:\n    hash(item)",
]


@pytest.mark.parametrize(("old", "new"), [(PLAIN, CACHING), (CACHING, PLAIN)], ids=["new", "old"])
def test_a_side_that_changes_its_inputs_is_as_exposed_as_the_other(old, new):
    repository(".", {"library.py": old, "n.ipynb": HASH_CELLS})
    write(".", {"library.py": new})
    measurement = gate("--against", "main", "--pairs", "3")[1]["hashes vs main"].measurement
    lengths = [
        sorted(each.cpu_ns for each in samples)[len(samples) // 2]
        for samples in map(measurement.samples.of_variant, (0, 1))
    ]
    assert 1 / 5 < lengths[0] / lengths[1] < 5


def test_a_shallow_clone_is_no_pass(monkeypatch):
    config = "[profiling]\ncompare_with_baseline = true"
    root = repository(".", {"library.py": QUICK, "n.ipynb": CELLS, "perfnb.toml": config})
    git(".", "switch", "-qc", "change")
    commit({"library.py": SLOW})
    git("..", "clone", "-q", "--depth", "1", root.as_uri(), "clone")
    monkeypatch.chdir("../clone")
    for fetch in (
        ["status"],  # origin/HEAD is the very commit that is checked out
        ["remote", "set-head", "origin", "-d"],  # there is no main
        ["fetch", "-q", "--depth", "1", "origin", "main:main"],  # there is no merge base
    ):
        git(".", *fetch)
        status, checks = gate()
        assert (status, checks["work"].status) == (1, "unmeasured")
        assert "shallow clone" in checks["work"].findings[-1].message


def test_checks_of_every_kind_are_compared_and_the_slower_lines_are_named(capsys):
    kinds = [
        "import library, perfnb",
        f"%%perfcheck {FLAGS}\nlibrary.total(100)",
        "cases = {'small': lambda: library.total(50), 'other': lambda: library.prepare(9)}\n"
        "table = perfnb.bench(cases, 'table', columns={'truth': bool}, max_time=0.15)\n"
        "assert table.cases['truth'].all()",
        "with perfnb.record('block'):\n    library.total(20_000)",
    ]
    renamed = f"%%perfcheck {{}} {FLAGS}\nlibrary.total(99)"
    repository(".", {"library.py": QUICK, "n.ipynb": [*kinds, renamed.format("before")]})
    write(".", {"library.py": SLOW, "n.ipynb": [*kinds, renamed.format("after")]})
    status, checks = gate("--against", "main", "--pairs", "3")
    for name in ("cell 3", "table [small]", "block", "after"):
        assert time_of(checks[f"{name} vs main"]).observed > 3, name
    assert status == 1 and "before vs main" not in checks
    assert time_of(checks["table [other] vs main"]).observed < 3
    revisions = checks["after vs main"].measurement.revisions
    assert {(each.file, each.line) for each in revisions.slower_lines} == {("library.py", 9)}
    assert "prepare" not in {each.function for each in revisions.slower_functions}
    assert "library.py:9, result = sum(" in time_of(checks["after vs main"]).message
    assert "Lines that got slower" in capsys.readouterr().out


def test_a_check_that_the_baseline_cannot_run_is_no_pass():
    repository(".", {"library.py": QUICK, "n.ipynb": ["1"]})
    write(".", {"library.py": SLOW + "SIZE = 9", "n.ipynb": ["from library import SIZE", *CELLS]})
    status, checks = gate("--against", "main")
    assert (status, checks["work vs main"].status) == (1, "unmeasured")
    assert "raised ImportError" in checks["work vs main"].findings[0].message


@pytest.mark.parametrize("place", ["the notebook", "a module", "a data file"])
def test_a_smaller_input_does_not_hide_a_slower_library(place, monkeypatch):
    def benchmark(size):
        setup = {
            "the notebook": f"size = {size}",
            "a module": "from inputs import size",
            "a data file": "size = int(open('size.txt').read())",
        }[place]
        cells = [f"import library\n{setup}", f"%%perfcheck work {FLAGS}\nlibrary.total(size)"]
        files = {"n.ipynb": cells, "inputs.py": f"size = {size:5}", "size.txt": str(size)}
        return {f"benchmarks/{name}": content for name, content in files.items()}

    monkeypatch.setenv("PYTHONPATH", os.getcwd(), prepend=os.pathsep)
    repository(".", {"library.py": QUICK, **benchmark(30_000)})
    write(".", {"library.py": SLOW, **benchmark(100)})
    status, checks = gate("--against", "main", "--pairs", "3", path="benchmarks")
    library, edited = checks["work vs main"], checks["work vs main's benchmark"]
    assert status == 1 and time_of(library).observed > 3 and time_of(edited).observed < 0.5
    assert revisions_panel(edited).headline.startswith("with the changes to the benchmark's own code")
    assert "benchmark" not in revisions_panel(library).headline


def test_a_slower_cell_fails_under_a_new_name_or_number_and_takes_the_claim():
    def cells(name, turns):
        code = f"[sum(range(200)) for _ in range({turns})][0]"
        return [f"%%perfcheck {name} {FLAGS}\n{code}", f"%%perfcheck {FLAGS}\nmax({code}, 1)"]

    repository(".", {"n.ipynb": cells("before", 1)})
    write(".", {"n.ipynb": ["1", *cells("after", 60)]})
    status, checks = gate("--against", "main", "--pairs", "3", "--expect", "after=not-slower")
    assert status == 1
    for name in ("after", "cell 4"):
        assert time_of(checks[f"{name} vs main's benchmark"]).observed > 3
        assert time_of(checks[f"{name} vs main"]).observed < 3
    claimed = [name for name, check in checks.items() if check.measurement.options.expect]
    assert claimed == ["after vs main's benchmark"]


@pytest.mark.parametrize(
    ("ratios", "status", "pairs"),
    [
        (cycle([0.8, 2.5]), 1, 6),
        (chain([0.9, 1.6] * 2, cycle([0.6, 0.7])), 0, 5),
        (cycle([0.8, 1.25]), 0, 4),
    ],
    ids=["undecided", "bad luck", "unchanged"],
)
def test_an_undecided_slowdown_gets_more_pairs_and_is_no_pass(monkeypatch, ratios, status, pairs):
    """The kernels are real, and their times are replaced. The looks are fewer, to start fewer kernels."""

    def biased(*arguments):
        ratio, samples = next(ratios), interleave(*arguments)
        times = [round(1e6 * each.runs * ratio**each.variant) for each in samples]
        return [
            each._replace(wall_ns=ns, cpu_ns=ns, delay_ns=0) for each, ns in zip(samples, times, strict=True)
        ]

    interleave = kernel_pair.interleave
    monkeypatch.setattr(kernel_pair, "interleave", biased)
    monkeypatch.setattr("perfnb.revisions.options.LOOKS", (4, 5, 6))
    monkeypatch.setattr("perfnb.revisions.variant_comparison.USUAL_PAIRS", 4)
    repository(".", {"n.py": "import perfnb\nperfnb.check(lambda: 1, 'work', max_time=0.1, trace=())"})
    found, checks = gate("--against", "main", path="n.py")
    assert (found, checks["work vs main"].comparisons[0].pairs) == (status, pairs)


def test_a_branch_that_is_only_behind_passes():
    repository(".", {"library.py": "def total(size): return 1", "n.ipynb": CELLS})
    start = git(".", "rev-parse", "HEAD")
    tip = commit({"library.py": "def total(size): return 2"})
    git(".", "tag", "v2")
    git(".", "switch", "-qc", "behind", start)
    commit({"notes.txt": "text"})
    Path("perfnb.toml").write_text("[regression]\ntime_threshold_percent = 900")
    status, checks = gate("--against", "main", "--pairs", "3")
    assert status == 0
    assert checks["work vs main"].measurement.revisions.manifest["baseline"]["source_revision"] == start
    resolve = Repository(Path.cwd()).resolve
    assert [resolve(name)[1] for name in ("v2", tip, "main~0", "refs/heads/main")] == [tip, tip, tip, start]
    git(".", "merge", "-q", "--no-commit", "--no-ff", "main")
    assert resolve("main")[1] == tip
    git(".", "commit", "-qm", "merged")
    git(".", "checkout", "-q", "--orphan", "apart")
    git(".", "commit", "-qm", "apart")
    with pytest.raises(NoBaseline, match="no common history"):
        resolve("main")
