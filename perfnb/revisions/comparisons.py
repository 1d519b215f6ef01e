"""All the comparisons of one gate run: what each notebook is held against, and the copies for it."""

from __future__ import annotations

import os
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from perfnb.kernels.kernel import KernelSettings
from perfnb.kernels.notebooks import Notebook, cells_of, read_notebook
from perfnb.kernels.signals import uninterrupted
from perfnb.model.check import Check, Finding
from perfnb.model.config import Config
from perfnb.model.errors import PerfnbError
from perfnb.revisions.building import refuse_installing
from perfnb.revisions.files import remove
from perfnb.revisions.git import Repository
from perfnb.revisions.interpreters import usable_python
from perfnb.revisions.options import NoBaseline, Wishes
from perfnb.revisions.series import Series, remark
from perfnb.revisions.side import Side
from perfnb.revisions.tally import Terms
from perfnb.revisions.workspace import Stage


class Rival(NamedTuple):
    """What a notebook is held against."""

    name: str
    root: Path
    repository: Repository | None
    commit: str | None
    python: str | None
    build: str | None


class Comparisons:
    def __init__(self, wishes: Wishes, kernel: KernelSettings, say: Callable[[str], None]) -> None:
        self._wishes, self._kernel, self._say = wishes, kernel, say
        self._python = None if wishes.python is None else usable_python(wishes.python)
        self._stages: dict[Rival, Stage | PerfnbError] = {}
        self._folders: list[Path] = []

    def rival_of(self, notebook: Path, config: Config) -> Rival:
        """Raises ``NoBaseline``. It runs nothing, so ask for every notebook first."""
        wishes, build = self._wishes, self._wishes.build or config.profiling.build_command
        if os.name != "posix":
            raise NoBaseline("comparing revisions or interpreters needs Linux or macOS")
        refuse_installing(build)
        if wishes.python is None:
            repository = Repository.around(notebook.parent)
            wanted = config.profiling.baseline_branch if wishes.revision is None else wishes.revision
            name, commit = repository.resolve(wanted)
            return Rival(name, repository.root, repository, commit, None, build)
        try:
            repository = Repository.around(notebook.parent)
        except NoBaseline:
            root = Path(config.root).resolve()
            root = root if notebook.is_relative_to(root) else notebook.parent
            return Rival(wishes.python, root, None, None, self._python, build)
        return Rival(wishes.python, repository.root, repository, None, self._python, build)

    def announce(self, rival: Rival) -> None:
        looks = self._wishes.looks
        times = f"{looks[0]} to {looks[-1]}" if len(looks) > 1 else str(looks[0])
        where = f"with {rival.name}" if rival.python else f"at {rival.name} ({str(rival.commit)[:10]})"
        self._say(
            f"It will run once as usual, then {times} times {where} and as often "
            f"{'with this Python' if rival.python else 'in the working tree'}, in copies of {rival.root}; "
            "once more each if a check cannot be rerun. Tag a cell perfnb-skip if it must not run."
        )

    def prepare(self, rival: Rival, notebook: Path) -> KernelSettings:
        """Copy the data as it is before the usual run, and return the settings for that run."""
        with _files_named():
            if rival in self._stages:
                self._stage(rival).refresh()
            else:
                self._set_up(rival)
            stage = self._stage(rival)
            # The user's own tree has not been built, and must not be.
            return stage.candidate.settings(self._kernel, notebook) if rival.build else self._kernel

    def compare(
        self, rival: Rival, file: Path, notebook: Notebook, config: Config, own: Sequence[Check]
    ) -> Iterator[Check]:
        stage = self._stage(rival)
        name = file.relative_to(rival.root).as_posix()
        with _files_named():
            if rival.build:
                stage.keep_outputs()
            stage.unlink_written()
            is_borrowed = rival.commit is not None and not stage.has_at_baseline(name)
            if is_borrowed:
                self._say(f"note: {rival.name} has no {name}, so today's notebook runs on its code.")
            try:
                old = (
                    read_notebook(stage.baseline.folder / name)
                    if rival.commit and not is_borrowed
                    else notebook
                )
            except PerfnbError as error:
                raise PerfnbError(
                    str(error).replace(f"{stage.baseline.folder}{os.sep}", f"{rival.name}:")
                ) from None
            scores = cells_of(old, without=notebook), cells_of(notebook)
            if not any(check.measurement.named for check in own):
                self._say(f"note: {name} has no named check, and only those are compared.")
                if (
                    not any("perfcheck" in cell.source or "perfnb" in cell.source for cell in scores[0])
                    or scores[0] == scores[1]
                ):
                    return
            self._say(f"Comparing {name} with {rival.name}\n")
            terms = Terms(stage, config, self._wishes.looks)
            yield from Series(file, scores, is_borrowed, terms, self._wishes, self._kernel, self._say).run(
                own
            )

    def vanished(self, folders: Sequence[Path]) -> Iterator[Check]:
        """The notebooks with checks that the baseline has in those folders, and the working tree has not."""
        for rival, stage in self._stages.items():
            for name in stage.baseline.sealed if isinstance(stage, Stage) and rival.commit else ():
                file = rival.root / name
                if file.suffix == ".ipynb" and not file.exists() and any(map(file.is_relative_to, folders)):
                    assert isinstance(stage, Stage)
                    copy = stage.baseline.folder / name
                    if copy.is_file() and stage.has_at_baseline(name) and b"perfnb" in copy.read_bytes():
                        message = f"removed: {rival.name} has this notebook, and the working tree does not"
                        yield remark(f"{name} vs {rival.name}", name, Finding("against", "warn", message))

    def close(self) -> None:
        with uninterrupted():
            while self._folders:
                remove(self._folders.pop())

    def _stage(self, rival: Rival) -> Stage:
        stage = self._stages[rival]
        if isinstance(stage, PerfnbError):
            raise stage
        return stage

    def _set_up(self, rival: Rival) -> None:
        with uninterrupted():
            self._folders.append(folder := Path(tempfile.mkdtemp(prefix="perfnb-")).resolve())
        # Names of one length, since even the length of a path can move a process's memory about.
        baseline = Side("baseline", rival.name, rival.root, folder / "a", rival.python, rival.commit is None)
        candidate = Side(
            "candidate", "this Python" if rival.python else "working tree", rival.root, folder / "b"
        )
        stage = Stage(baseline, candidate, rival.repository, rival.build)
        try:
            with _files_named():
                self._kernel.progress("copying both sides")
                stage.set_up(rival.commit)
                if rival.build:
                    self._say(f"Building both sides: {rival.build}")
                stage.build()
            self._stages[rival] = stage
        except PerfnbError as error:
            self._stages[rival] = error


@contextmanager
def _files_named() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise PerfnbError(
            f"the sides' copies could not be kept: {error}; TMPDIR says where they go"
        ) from None
