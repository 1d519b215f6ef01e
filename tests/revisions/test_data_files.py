"""Data files through which one revision's results could pass for the other's."""

import runpy
from pathlib import Path

import pytest
from git_builder import repository, write

import perfnb
from perfnb.cli.main import main
from perfnb.revisions import workspace

CACHING = """import json, os

def load():
    {reading}
    if not os.path.exists("cache.json"):
        with open("cache.json", "w") as file:
            json.dump(sum(range({size})) * scale, file)
    with open("cache.json") as file:
        return json.load(file)
"""
NAMED_INPUT = "with open('scale.json') as file: scale = json.load(file)"
ASSERTED_INPUT = f"assert os.path.exists('scale.json')\n    {NAMED_INPUT}"
CELLS = ["import library", "%%perfcheck work --max-time 0.15s\nlibrary.load()"]


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch, program):
    program("git")
    (tmp_path / "project").mkdir()
    monkeypatch.chdir(tmp_path / "project")


def gate():
    return main(["check", "n.ipynb", "--against", "main", "--pairs", "3", "-o", "../r.json"])


def outputs():
    gate()
    return perfnb.load("../r.json")["work vs main"].comparisons.loc["working tree", "outputs"]


@pytest.mark.parametrize(
    ("reading", "size", "is_cache_new", "expected"),
    [
        ("scale = 1", "99", True, "different"),
        (NAMED_INPUT, "99", False, "different"),
        (ASSERTED_INPUT, "99", True, "different"),
        (NAMED_INPUT, "0, 100", True, "equal"),
    ],
    ids=["alone", "stale", "asserted", "unchanged"],
)
def test_an_untracked_cache_hides_no_changed_result(reading, size, is_cache_new, expected, capsys):
    old, new = (CACHING.format(reading=reading, size=each) for each in (100, size))
    repository(".", {"library.py": old, "n.ipynb": CELLS, ".gitignore": "*.json"})
    write(".", {"scale.json": "2"} | ({"library.py": new} if is_cache_new else {}))
    cached = runpy.run_path("library.py")["load"]()
    write(".", {"library.py": new})
    assert outputs() == expected
    assert Path("cache.json").read_text() == str(cached)
    assert ("untracked cache.json" in "".join(capsys.readouterr())) == (expected == "different")


def test_nor_does_a_cache_that_is_too_large_to_copy(monkeypatch):
    monkeypatch.setattr(workspace, "COPY_BYTES", 0)
    old, new = (CACHING.format(reading=NAMED_INPUT, size=each) for each in (100, 99))
    repository(".", {"library.py": old, "n.ipynb": CELLS, ".gitignore": "*.json"})
    write(".", {"scale.json": "2", "library.py": new})
    cached = runpy.run_path("library.py")["load"]()
    assert outputs() == "different"
    assert Path("cache.json").read_text() == str(cached)


def test_untracked_input_is_given_to_both_sides(capsys):
    library = "import glob\ndef load(): return max(open(each).read() for each in glob.glob('data/*'))"
    repository(".", {"library.py": library, "n.ipynb": CELLS, ".gitignore": "data"})
    write(".", {"library.py": library + "  # tidied", **{f"data/{n}.txt": str(n) for n in range(9)}})
    assert outputs() == "equal"
    assert "the untracked" not in "".join(capsys.readouterr())


@pytest.mark.parametrize(
    ("name", "cell"), [("rate.txt", "rate = open({!r}).read()"), ("rate.py", "exec(open({!r}).read())")]
)
def test_a_changed_file_that_is_opened_by_its_absolute_path_is_refused(name, cell, capsys):
    cells = [cell.format(str(Path(name).resolve())), "%%perfcheck work --max-time 0.15s\nrate * 2"]
    repository(".", {name: "rate = 1", "n.ipynb": cells})
    write(".", {name: "rate = 2"})
    assert gate() == 2
    assert f"{name} from your working tree" in " ".join("".join(capsys.readouterr()).split())
