"""All the comparisons of one gate run: what each notebook is compared with, and the copies for it."""

from __future__ import annotations

import os
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from perfnb.kernels.kernel import KernelSettings
from perfnb.kernels.notebooks import Notebook, cells_of, is_checked_percent_file, is_runnable, read_notebook
from perfnb.kernels.signals import uninterrupted
from perfnb.model.check import Check, Finding
from perfnb.model.config import Config
from perfnb.model.errors import PerfnbError
from perfnb.revisions.building import refuse_installing
from perfnb.revisions.files import remove
from perfnb.revisions.git import Repository
from perfnb.revisions.interpreters import usable_python
from perfnb.revisions.notebook_comparison import NotebookComparison, uncompared
from perfnb.revisions.options import CompareOptions, NoBaseline
from perfnb.revisions.side import Side
from perfnb.revisions.variant_comparison import Context
from perfnb.revisions.workspace import Workspace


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
        """Raises ``NoBaseline``. It runs nothing, so ask for every notebook first."""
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
        times = f"{looks[0]} to {looks[-1]}" if len(looks) > 1 else str(looks[0])
        where = (
            f"with {baseline.name}"
            if baseline.python
            else f"at {baseline.name} ({str(baseline.commit)[:10]})"
        )
        self._say(
            f"It will run once as usual, then {times} times {where} and as often "
            f"{'with this Python' if baseline.python else 'in the working tree'}, in copies of "
            f"{baseline.root}; once more each if a check cannot be rerun. "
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
            is_new_notebook = baseline.commit is not None and not workspace.has_at_baseline(name)
            if is_new_notebook:
                self._say(f"note: {baseline.name} has no {name}, so today's notebook runs on its code.")
            try:
                old = (
                    read_notebook(workspace.baseline.folder / name)
                    if baseline.commit and not is_new_notebook
                    else notebook
                )
            except PerfnbError as error:
                raise PerfnbError(
                    str(error).replace(f"{workspace.baseline.folder}{os.sep}", f"{baseline.name}:")
                ) from None
            cells = cells_of(old, without=notebook), cells_of(notebook)
            if not any(check.measurement.named for check in own):
                self._say(f"note: {name} has no named check, and only those are compared.")
                if (
                    not any("perfcheck" in cell.source or "perfnb" in cell.source for cell in cells[0])
                    or cells[0] == cells[1]
                ):
                    return
            self._say(f"Comparing {name} with {baseline.name}\n")
            context = Context(workspace, config, self._options.looks)
            yield from NotebookComparison(
                file, cells, is_new_notebook, context, self._options, self._kernel, self._say
            ).run(own)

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


@contextmanager
def _files_named() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise PerfnbError(
            f"the sides' copies could not be kept: {error}; TMPDIR says where they go"
        ) from None
