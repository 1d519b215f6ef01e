"""All the comparisons of one gate run: what each notebook is compared with, and the copies for it."""

from __future__ import annotations

import os
import re
import tempfile
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from perfnb.kernels.kernel import Cell, KernelSettings
from perfnb.kernels.notebooks import Notebook, cells_of, is_checked_percent_file, is_runnable, read_notebook
from perfnb.kernels.signals import uninterrupted
from perfnb.model.check import Check, Finding
from perfnb.model.config import Config
from perfnb.model.errors import PerfnbError
from perfnb.revisions.benchmark_code import first_edited_cell
from perfnb.revisions.building import refuse_installing
from perfnb.revisions.files import is_source, remove
from perfnb.revisions.git import Repository
from perfnb.revisions.interpreters import usable_python
from perfnb.revisions.kernel_client import by_key
from perfnb.revisions.notebook_comparison import NotebookComparison, uncompared
from perfnb.revisions.options import USUAL_PAIRS, CompareOptions, NoBaseline
from perfnb.revisions.side import Side
from perfnb.revisions.variant_comparison import Context
from perfnb.revisions.workspace import Workspace

_MAKES_CHECKS = re.compile("perfcheck|perfnb")


class Baseline(NamedTuple):
    """The revision or interpreter that a notebook is compared with."""

    name: str
    root: Path
    repository: Repository | None
    commit: str | None
    python: str | None
    build: str | None


class Comparisons:
    def __init__(self, options: CompareOptions, kernel: KernelSettings, say: Callable[[str], None]) -> None:
        self._options, self._kernel, self._say = options, kernel, say
        self._python = None if options.python is None else usable_python(options.python)
        self._workspaces: dict[Baseline, Workspace | PerfnbError] = {}
        self._folders: list[Path] = []

    def baseline_of(self, notebook: Path, config: Config) -> Baseline:
        """Find a notebook's baseline, or raise ``NoBaseline``.

        It runs nothing, so call it for all notebooks first.
        """
        options, build = (
            self._options,
            self._options.build or config.profiling.build_command,
        )
        if os.name != "posix":
            raise NoBaseline("comparing revisions or interpreters needs Linux or macOS")
        refuse_installing(build)
        if options.python is None:
            repository = Repository.around(notebook.parent)
            wanted = config.profiling.baseline_branch if options.revision is None else options.revision
            name, commit = repository.resolve(wanted)
            if (
                options.revision is None
                and commit == repository.commit("HEAD")
                and not repository.has_changes()
            ):
                repository.refuse_shallow("commit to compare with but the one that is checked out")
            return Baseline(name, repository.root, repository, commit, None, build)
        try:
            repository = Repository.around(notebook.parent)
        except NoBaseline:
            root = Path(config.root).resolve()
            root = root if notebook.is_relative_to(root) else notebook.parent
            return Baseline(options.python, root, None, None, self._python, build)
        return Baseline(options.python, repository.root, repository, None, self._python, build)

    def announce(self, baseline: Baseline) -> None:
        looks = self._options.looks
        times = f"{looks[0]} to {USUAL_PAIRS}" if len(looks) > 1 else str(looks[0])
        where = (
            f"with {baseline.name}"
            if baseline.python
            else f"at {baseline.name} ({str(baseline.commit)[:10]})"
        )
        self._say(
            f"It will run once as usual, then {times} times {where} and as often "
            f"{'with this Python' if baseline.python else 'in the working tree'}, in copies of "
            f"{baseline.root}; more often if a check cannot be rerun, its own code has changed, "
            "or a slowdown is in doubt. "
            "Tag a cell perfnb-skip if it must not run."
        )

    def prepare(self, baseline: Baseline, notebook: Path) -> KernelSettings:
        """Copy the data as it is before the usual run, and return the settings for that run."""
        with _files_named():
            if baseline in self._workspaces:
                self._workspace(baseline).refresh()
            else:
                self._set_up(baseline)
            workspace = self._workspace(baseline)
            # The user's own tree has not been built, and must not be.
            return workspace.candidate.settings(self._kernel, notebook) if baseline.build else self._kernel

    def compare(
        self, baseline: Baseline, file: Path, notebook: Notebook, config: Config, own: Sequence[Check]
    ) -> Iterator[Check]:
        workspace = self._workspace(baseline)
        name = file.relative_to(baseline.root).as_posix()
        with _files_named():
            if baseline.build:
                workspace.keep_outputs()
            workspace.unlink_written()
            known, cells = by_key(own), cells_of(notebook)
            old = _old_cells(workspace, name, notebook) if baseline.commit else None
            edit = None if old is None else first_edited_cell(old, cells)
            if old is not None and notebook.runs_own_file and workspace.has_changed(name):
                edit = 0
            # Where the library is as it was, a claim can only be about the benchmark's own code.
            is_edited = edit is not None or (old is not None and workspace.edited_benchmarks - {name})
            claims_edit = is_edited and not workspace.has_edited_library(name)
            asked, unclaimed = self._options, replace(self._options, claims=())
            context = Context(workspace, config, asked.looks)
            library = NotebookComparison(
                file, (cells, cells), context, unclaimed if claims_edit else asked, self._kernel, self._say
            )
            if known:
                self._say(f"Comparing {name} with {baseline.name}\n")
                with workspace.working_tree_benchmarks(name):
                    yield from library.run(known, known)
            if old is None:
                return
            if any(_is_used(each, library.modules) for each in workspace.edited_benchmarks - {name}):
                edit = 0
            wanted = [
                key
                for key in known
                if (edit is not None and library.check_cells.get(key, 0) >= edit)
                or (claims_edit and asked.claims_for(key[0]))
            ]
            if wanted or (edit is not None and any(_MAKES_CHECKS.search(cell.source) for cell in old)):
                self._say(
                    "The benchmark's own code has changed; comparing it with the version in "
                    f"{baseline.name}\n"
                )
                context = context._replace(own_benchmarks=True)
                yield from NotebookComparison(
                    file, (old, cells), context, asked if claims_edit else unclaimed, self._kernel, self._say
                ).run(known, wanted)

    def vanished(self, folders: Sequence[Path]) -> Iterator[Check]:
        """The notebooks with checks that the baseline has in those folders, and the working tree has not."""
        for baseline, workspace in self._workspaces.items():
            for name in (
                workspace.baseline.sealed if isinstance(workspace, Workspace) and baseline.commit else ()
            ):
                file = baseline.root / name
                if is_runnable(file) and not file.exists() and any(map(file.is_relative_to, folders)):
                    assert isinstance(workspace, Workspace)
                    copy = workspace.baseline.folder / name
                    if file.suffix == ".py" and not is_checked_percent_file(copy):
                        continue
                    if copy.is_file() and workspace.has_at_baseline(name) and b"perfnb" in copy.read_bytes():
                        message = f"removed: {baseline.name} has this notebook, and the working tree does not"
                        yield uncompared(
                            f"{name} vs {baseline.name}", name, Finding("against", "warn", message)
                        )

    def close(self) -> None:
        with uninterrupted():
            while self._folders:
                remove(self._folders.pop())

    def _workspace(self, baseline: Baseline) -> Workspace:
        workspace = self._workspaces[baseline]
        if isinstance(workspace, PerfnbError):
            raise workspace
        return workspace

    def _set_up(self, baseline: Baseline) -> None:
        with uninterrupted():
            self._folders.append(folder := Path(tempfile.mkdtemp(prefix="perfnb-")).resolve())
        # Names of one length, since even the length of a path can move a process's memory about.
        old = Side(
            "baseline", baseline.name, baseline.root, folder / "a", baseline.python, baseline.commit is None
        )
        new = Side(
            "candidate", "this Python" if baseline.python else "working tree", baseline.root, folder / "b"
        )
        workspace = Workspace(old, new, baseline.repository, baseline.build)
        try:
            with _files_named():
                self._kernel.progress("copying both sides")
                workspace.set_up(baseline.commit)
                if baseline.build:
                    self._say(f"Building both sides: {baseline.build}")
                workspace.build()
            self._workspaces[baseline] = workspace
        except PerfnbError as error:
            self._workspaces[baseline] = error


def _old_cells(workspace: Workspace, name: str, notebook: Notebook) -> list[Cell] | None:
    old = workspace.baseline
    if not workspace.has_at_baseline(name):
        return None
    if notebook.runs_own_file:
        return cells_of(notebook)
    try:
        return cells_of(read_notebook(old.folder / name), without=notebook)
    except PerfnbError as error:
        raise PerfnbError(str(error).replace(f"{old.folder}{os.sep}", f"{old.name}:")) from None


def _is_used(name: str, modules: Collection[str]) -> bool:
    """Whether the notebook may use this file. Its data reads are not known, so any data file may be used."""
    return name in modules or not (is_source(name) or name.endswith((".ipynb", ".md", ".rst")))


@contextmanager
def _files_named() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise PerfnbError(
            f"the temporary copies of the two sides could not be written: {error}; set TMPDIR to another "
            "folder"
        ) from None
