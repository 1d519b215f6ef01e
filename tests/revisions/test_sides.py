"""Each side's copy of the repository: what it holds, what it imports, and what it cannot harm."""

import json
import os
import subprocess
import sys
import venv

import nbformat
import pytest
from git_builder import fingerprint, git, repository, write

from perfnb.kernels.notebooks import cells_of, read_notebook
from perfnb.model.errors import PerfnbError
from perfnb.revisions import workspace
from perfnb.revisions.building import build, refuse_installing
from perfnb.revisions.git import Repository
from perfnb.revisions.protocol import Loaded
from perfnb.revisions.provenance import verify_built, verify_loaded
from perfnb.revisions.side import Side
from perfnb.revisions.workspace import Workspace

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


def copied(root, revision="main", command=None):
    home = root.parent / "copies"
    sides = (
        Side("baseline", revision, root, home / "a", None, False),
        Side("candidate", "now", root, home / "b"),
    )
    copies = Workspace(*sides, Repository(root), command)
    copies.set_up(Repository(root).resolve(revision)[1])
    copies.build()
    return copies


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
    python, copies = root / ".venv/bin/python", copied(root)
    code = start + "import lib.core, third; print(lib.word, lib.core.word, third.word)"
    assert answer(python, copies.baseline, code) == "old old third"
    assert answer(python, copies.candidate, code) == "new new third"
    assert (
        answer(python, copies.baseline, start + "import lib.added")
        == "ModuleNotFoundError: No module named 'lib.added'"
    )
    assert answer(python, copies.baseline, start + "import lib.gone; print(lib.gone.word)") == "old"


def test_the_environment_s_own_sitecustomize_still_runs(tmp_path, monkeypatch):
    root = repository(tmp_path / "project", {"a.txt": ""})
    write(tmp_path / "site", {"sitecustomize.py": "import sys; sys.customised = True"})
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "site"))
    venv.create(tmp_path / "venv", symlinks=True)
    assert (
        answer(tmp_path / "venv/bin/python", copied(root).baseline, "import sys; print(sys.customised)")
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
    old, new = (side.folder for side in copied(root).sides)
    everywhere = {".git", ".gitignore", ".gitattributes", "kept", "was_tracked.csv", "data", "_version.py"}
    assert (set(os.listdir(old)), set(os.listdir(new))) == (everywhere, everywhere | {"new.py", "core.so"})
    assert [(side / "was_tracked.csv").read_text() for side in (old, new)] == ["old", "new"]
    assert (old / "data/é x.csv").read_text() + (old / "../beside/input.csv").read_text() == "12"


def test_a_side_s_writes_are_undone_and_never_reach_the_user(tmp_path):
    root = repository(tmp_path / "project", {"a.py": "a"})
    write(root, {"data/b.csv": "b", "data/c.csv": "c"})
    (root / "absolute").symlink_to(root / "data")
    before, copies = fingerprint(root), copied(root)
    folder = copies.baseline.folder
    pristine = fingerprint(folder)
    write(folder, {"a.py": "changed", "absolute/b.csv": "changed", "data/c.csv": None, "out/deep/d": ""})
    (folder / "out/deep").chmod(0o500)
    (folder / "data/c.csv").symlink_to(root / "a.py")
    copies.reset()
    assert fingerprint(folder) == pristine and fingerprint(root) == before
    write(root, {"data/b.csv": None, "data/later.csv": "from an earlier notebook"})
    copies.refresh()
    assert sorted(os.listdir(folder / "data")) == ["c.csv", "later.csv"]


def test_large_files_are_linked_unless_the_usual_run_writes_them(tmp_path, monkeypatch):
    monkeypatch.setattr(workspace, "COPY_BYTES", 10)
    root = repository(tmp_path / "project", {"a.py": ""})
    write(root, {"small": "1", "input": "x" * 99, "output": "x" * 99})
    copies = copied(root)
    write(root, {"output": "y" * 100})
    copies.unlink_written()
    folder = copies.baseline.folder
    assert [(folder / name).is_symlink() for name in ("small", "input", "output")] == [False, True, False]
    assert not copies.written_through_links()
    write(folder, {"input": "only the baseline writes this"})
    assert copies.written_through_links() == ["input"]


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
        copies = copied(root, "v1")
    assert [(side.folder / "vendor/word.py").read_text() for side in copies.sides] == ["old", "new"]
    assert git(copies.baseline.folder, "describe") == "v1"
    assert fingerprint(root) == before


def test_a_branch_that_only_the_remote_has(tmp_path):
    root = repository(tmp_path / "project", {"a.py": ""})
    git(root, "branch", "stable")
    git(tmp_path, "clone", "-q", root, "clone")
    assert Repository(tmp_path / "clone").resolve("stable") == (
        "origin/stable",
        git(root, "rev-parse", "HEAD"),
    )


def test_a_large_file_that_only_the_baseline_writes_is_safe(tmp_path, monkeypatch):
    monkeypatch.setattr(workspace, "COPY_BYTES", 10)
    root = repository(tmp_path / "project", {"a.py": ""})
    write(root, dict.fromkeys(("replaced", "extended", "read"), "x" * 99))
    before, copies = fingerprint(root), copied(root)
    code = (
        f"import os; os.chdir({str(copies.baseline.folder)!r}); "
        "open('replaced', 'w').write('y'); open('extended', 'ab').write(b'y'); "
        "print([len(open(name).read()) for name in ('replaced', 'extended', 'read')], os.path.islink('read'))"
    )
    assert answer(sys.executable, copies.baseline, code) == "[1, 100, 99] True"
    copies.reset()
    assert fingerprint(root) == before and (copies.baseline.folder / "extended").read_text() == "x" * 99


def test_data_far_outside_the_repository_is_found(tmp_path):
    root = repository(tmp_path / "work/team/project", {"a.py": ""})
    write(tmp_path, {"data/far.csv": "3"})
    assert (copied(root).baseline.folder / "../../../data/far.csv").read_text() == "3"


def test_programs_and_variables_that_name_the_repository_get_the_copy(tmp_path, monkeypatch):
    root = repository(tmp_path / "project", {"bin/tool": "#!/bin/sh\necho old", "script.py": "print('old')"})
    (root / "bin/tool").chmod(0o755)
    git(root, "commit", "-qam", "make it a program")
    write(root, {"bin/tool": "#!/bin/sh\necho new", "script.py": "print('new')", "env/pyvenv.cfg": ""})
    monkeypatch.setenv("PATH", f"{root}/bin:{root}/env/bin:{os.environ['PATH']}")
    copies = copied(root)
    assert copies.baseline.environment()["PATH"].split(":")[1] == f"{root}/env/bin"
    for command in (["tool"], [sys.executable, "-u", str(root / "script.py"), "-c"]):
        code = f"import subprocess; subprocess.run({command})"
        assert [answer(sys.executable, side, code) for side in copies.sides] == ["old", "new"]


def test_a_module_that_is_loaded_by_its_path_is_seen(tmp_path):
    root = repository(tmp_path / "project", {"a.py": ""})
    code = (
        "import perfnb_redirect; from importlib import util; "
        f"spec = util.spec_from_file_location('m', {str(root / 'a.py')!r}); "
        "spec.loader.exec_module(util.module_from_spec(spec)); print(*perfnb_redirect.SOURCES_READ)"
    )
    assert str(root / "a.py") in answer(sys.executable, copied(root).baseline, code)


def loaded(modules=(), libraries=()):
    return Loaded(list(map(bytes, modules)), list(map(bytes, libraries)), os.fsencode(sys.executable), [], [])


@pytest.mark.parametrize(("changed", "is_refused"), [("pkgs/a/src/lib/core.py", True), ("other.py", False)])
def test_a_wheel_of_the_changed_package_is_refused(tmp_path, changed, is_refused):
    files = {"pkgs/a/setup.py": "", "pkgs/a/src/lib/__init__.py": "version = 1", "pkgs/a/src/lib/core.py": ""}
    root = repository(tmp_path / "project", files)
    write(root, {changed: "new"})
    write(tmp_path, {"site-packages/lib/__init__.py": "version = 1"})
    copies, said = copied(root), loaded([tmp_path / "site-packages/lib/__init__.py"])
    if is_refused:
        with pytest.raises(PerfnbError, match=r"main imported .*an installed copy"):
            verify_loaded(said, copies.baseline, copies)
    else:
        assert verify_loaded(said, copies.baseline, copies).own == {}


def test_a_baseline_that_went_without_the_extension_is_refused(tmp_path):
    root = repository(tmp_path / "project", {".gitignore": "*.so"})
    write(root, {"fast.so": "compiled"})
    copies = copied(root)
    used = verify_loaded(loaded(libraries=[copies.candidate.folder / "fast.so"]), copies.candidate, copies)
    with pytest.raises(PerfnbError, match=r"loaded fast\.so.*with --build"):
        verify_built(loaded(), used, copies)
    verify_built(loaded(libraries=[copies.baseline.folder / "made_by_the_notebook.so"]), used, copies)


def test_a_build_that_installs_its_copy_is_reported(tmp_path):
    refuse_installing("pip install cython && pip install --no-deps --target built . && make install")
    side = copied(repository(tmp_path / "project", {"a.py": ""})).baseline
    side.python = str(tmp_path / "env/bin/python")
    (packages := tmp_path / "env/lib/python3/site-packages").mkdir(parents=True)
    with pytest.raises(PerfnbError, match=r"lib\.pth.*Install your package again"):
        build(f"pwd > {packages}/lib.pth", side)


def test_with_a_build_a_notebook_s_output_reaches_the_next(tmp_path):
    root = repository(tmp_path / "project", {"a.py": "a"})
    copies = copied(root, command="true")
    write(copies.candidate.folder, {"out/table.csv": "1", "out/jit.so": "", "a.py": "changed"})
    copies.keep_outputs()
    copies.unlink_written()
    assert not (copies.candidate.folder / "out").exists()
    copies.refresh()
    for side in copies.sides:
        assert os.listdir(side.folder / "out") == ["table.csv"] and (side.folder / "a.py").read_text() == "a"
    assert not (root / "out").exists()


@pytest.mark.parametrize(
    ("old", "new", "runs"),
    [
        # nbstripout's ids are positions: the skipped cell was inserted before a check that has changed.
        ({"0": "%%perfcheck a\nf(1)"}, {"0": "!upload()", "1": "%%perfcheck a\nf(2)"}, 1),
        ({"0": "upload(1)"}, {"0": "!upload(2)"}, 0),
        ({"ab": "upload(1)"}, {"ab": "!send_everything()"}, 0),
        ({"ab": "upload(1)"}, {"cd": "!upload(1)"}, 0),
        ({"ab": "step()", "cd": "step()"}, {"ab": "step()", "cd": "!step()"}, 1),
    ],
)
def test_which_of_the_baseline_s_cells_today_s_tag_skips(tmp_path, old, new, runs):
    def saved(cells):
        """A leading ! stands for the tag."""
        made = [
            nbformat.v4.new_code_cell(
                text.lstrip("!"), id=key, metadata={"tags": ["perfnb-skip"] * (text[0] == "!")}
            )
            for key, text in cells.items()
        ]
        nbformat.write(nbformat.v4.new_notebook(cells=made), tmp_path / "n.ipynb")
        return read_notebook(tmp_path / "n.ipynb")

    assert len(cells_of(saved(old), without=saved(new))) == runs


@pytest.mark.parametrize("version", [3, 4])
def test_old_and_new_notebook_formats_are_read(tmp_path, version):
    cells = [nbformat.v4.new_markdown_cell("text"), nbformat.v4.new_code_cell("a = 1\nb = 2")]
    nbformat.write(nbformat.v4.new_notebook(cells=cells), tmp_path / "n.ipynb", version)
    (cell,) = cells_of(read_notebook(tmp_path / "n.ipynb"))
    assert cell == ("a = 1\nb = 2", "cell 2 of 2", False, False, 2, "cell")
