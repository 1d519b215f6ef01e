"""Each side's copy of the repository: what it holds, what it imports, and what it cannot harm."""

import json
import os
import subprocess
import venv

import pytest
from git_builder import fingerprint, git, repository, write

from perfnb.gate.against import stage as staging
from perfnb.gate.against.git import Repository
from perfnb.gate.against.side import Side
from perfnb.gate.against.stage import Stage

FINDER = """import sys
from importlib.util import spec_from_file_location

class Finder:
    @staticmethod
    def find_spec(name, path=None, target=None):
        return spec_from_file_location(name, {file!r}) if name == "lib" else None

sys.meta_path.{place}Finder)
"""


@pytest.fixture(autouse=True)
def needs_git(program, monkeypatch):
    program("git")
    monkeypatch.delenv("PYTHONPATH", raising=False)


def staged(root, revision="main"):
    home = root.parent / "stage"
    sides = (
        Side("baseline", revision, root, home / "a", None, False),
        Side("candidate", "now", root, home / "b"),
    )
    stage = Stage(*sides, Repository(root), None)
    stage.set_up(Repository(root).resolve(revision)[1])
    stage.build()
    return stage


def answer(python, side, code):
    done = subprocess.run(
        [python, "-c", code], env=side.environment(), cwd=side.home, capture_output=True, text=True
    )
    return (done.stdout or done.stderr).strip().splitlines()[-1]


@pytest.mark.parametrize("old_home", ["src/lib", "lib"])
@pytest.mark.parametrize("install", ["pth", "last finder", "first finder", "copy", "wheel", "sys.path"])
def test_each_side_imports_its_own_revision(tmp_path, install, old_home):
    old = {f"{old_home}/{name}.py": "word = 'old'" for name in ("__init__", "core", "gone")}
    root = repository(
        tmp_path / "project", old | {"pyproject.toml": "[project]\nname = 'Lib'" * (install == "wheel")}
    )
    new = {f"src/lib/{name}.py": "word = 'new'" for name in ("__init__", "core", "added")}
    write(root, dict.fromkeys(old))
    write(root, new)
    venv.create(root / ".venv", symlinks=True)  # inside the repository, as it often is
    (packages,) = root.glob(".venv/lib/*/site-packages")
    write(packages, {"third.py": "word = 'third'", "sitecustomize.py": "import sys; sys.customised = True"})
    if install == "pth":
        write(packages, {"lib.pth": str(root / "src")})
    elif "finder" in install:
        place = "append(" if "last" in install else "insert(0, "
        hook = FINDER.format(file=str(root / "src/lib/__init__.py"), place=place)
        write(packages, {"hook.pth": "import hook", "hook.py": hook})
    elif install in ("copy", "wheel"):
        origin = {"url": root.as_uri(), "dir_info" if install == "copy" else "archive_info": {}}
        write(packages, {f"lib/{name}.py": "word = 'installed'" for name in ("__init__", "core", "added")})
        write(
            packages / "lib-1.dist-info", {"direct_url.json": json.dumps(origin), "RECORD": "lib/core.py,,"}
        )
    start = f"import sys; sys.path.insert(0, {str(root / 'src')!r}); " if install == "sys.path" else ""
    python, stage = root / ".venv/bin/python", staged(root)
    code = start + "import lib.core, third; print(lib.word, lib.core.word, third.word)"
    assert answer(python, stage.baseline, code) == "old old third"
    assert answer(python, stage.candidate, code) == "new new third"
    assert (
        answer(python, stage.baseline, start + "import lib.added")
        == "ModuleNotFoundError: No module named 'lib.added'"
    )
    assert answer(python, stage.baseline, start + "import lib.gone; print(lib.gone.word)") == "old"


def test_the_environment_s_own_sitecustomize_still_runs(tmp_path, monkeypatch):
    root = repository(tmp_path / "project", {"a.txt": ""})
    write(tmp_path / "site", {"sitecustomize.py": "import sys; sys.customised = True"})
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "site"))
    venv.create(tmp_path / "venv", symlinks=True)
    assert (
        answer(tmp_path / "venv/bin/python", staged(root).baseline, "import sys; print(sys.customised)")
        == "True"
    )


def test_data_is_shared_and_new_or_built_code_is_not(tmp_path):
    files = {
        ".gitignore": "*.so\n_version.py\n",
        "was_tracked.csv": "old",
        ".gitattributes": "kept export-ignore",
        "kept": "",
    }
    root = repository(tmp_path / "project", files)
    git(root, "rm", "-q", "--cached", "was_tracked.csv")
    write(
        root, {"was_tracked.csv": "new", "data/é x.csv": "1", "new.py": "", "core.so": "", "_version.py": ""}
    )
    write(tmp_path, {"beside/input.csv": "2"})
    old, new = (side.folder for side in staged(root).sides)
    everywhere = {".git", ".gitignore", ".gitattributes", "kept", "was_tracked.csv", "data", "_version.py"}
    assert (set(os.listdir(old)), set(os.listdir(new))) == (everywhere, everywhere | {"new.py", "core.so"})
    assert [(side / "was_tracked.csv").read_text() for side in (old, new)] == ["old", "new"]
    assert (old / "data/é x.csv").read_text() + (old / "../beside/input.csv").read_text() == "12"


def test_a_side_s_writes_are_undone_and_never_reach_the_user(tmp_path):
    root = repository(tmp_path / "project", {"a.py": "a"})
    write(root, {"data/b.csv": "b", "data/c.csv": "c"})
    (root / "absolute").symlink_to(root / "data")
    before, stage = fingerprint(root), staged(root)
    folder = stage.baseline.folder
    pristine = fingerprint(folder)
    write(folder, {"a.py": "changed", "absolute/b.csv": "changed", "data/c.csv": None, "out/deep/d": ""})
    (folder / "out/deep").chmod(0o500)
    (folder / "data/c.csv").symlink_to(root / "a.py")
    stage.reset()
    assert fingerprint(folder) == pristine and fingerprint(root) == before
    write(root, {"data/b.csv": None, "data/later.csv": "from an earlier notebook"})
    stage.refresh()
    assert sorted(os.listdir(folder / "data")) == ["c.csv", "later.csv"]


def test_large_files_are_linked_unless_the_usual_run_writes_them(tmp_path, monkeypatch):
    monkeypatch.setattr(staging, "COPY_BYTES", 10)
    root = repository(tmp_path / "project", {"a.py": ""})
    write(root, {"small": "1", "input": "x" * 99, "output": "x" * 99})
    stage = staged(root)
    write(root, {"output": "y" * 100})
    stage.unlink_written()
    folder = stage.baseline.folder
    assert [(folder / name).is_symlink() for name in ("small", "input", "output")] == [False, True, False]
    assert not stage.written_through_links()
    write(folder, {"input": "only the baseline writes this"})
    assert stage.written_through_links() == ["input"]


def test_submodules_tags_and_hooks(tmp_path, monkeypatch):
    inner = repository(tmp_path / "inner", {"word.py": "old"})
    root = repository(tmp_path / "project", {"a.py": ""})
    git(root, "submodule", "add", inner, "vendor")
    git(root, "commit", "-qm", "add it")
    git(root, "tag", "-a", "-m", "release", "v1")
    git(root, "config", "core.splitIndex", "true")
    write(root, {"vendor/word.py": "new"})
    before = fingerprint(root)
    with monkeypatch.context() as hook:  # as git sets them for a pre-commit hook
        hook.setenv("GIT_DIR", str(root / ".git"))
        hook.setenv("GIT_INDEX_FILE", str(root / ".git/index"))
        stage = staged(root, "v1")
    assert [(side.folder / "vendor/word.py").read_text() for side in stage.sides] == ["old", "new"]
    assert git(stage.baseline.folder, "describe") == "v1"
    assert fingerprint(root) == before


def test_a_branch_that_only_the_remote_has(tmp_path):
    root = repository(tmp_path / "project", {"a.py": ""})
    git(root, "branch", "stable")
    git(tmp_path, "clone", "-q", root, "clone")
    assert Repository(tmp_path / "clone").resolve("stable") == (
        "origin/stable",
        git(root, "rev-parse", "HEAD"),
    )
