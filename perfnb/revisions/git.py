"""Reading the user's repository. Nothing here writes to it: no worktree, index, object or ref."""

from __future__ import annotations

import os
import subprocess
from dataclasses import dataclass
from pathlib import Path

from perfnb.model.errors import PerfnbError, suggest
from perfnb.revisions.options import NoBaseline

# In a git hook these name the user's repository, whatever the folder.
_LOCATIONS = (
    "GIT_DIR",
    "GIT_WORK_TREE",
    "GIT_INDEX_FILE",
    "GIT_COMMON_DIR",
    "GIT_OBJECT_DIRECTORY",
    "GIT_PREFIX",
)
_HANDS_OFF = (
    "core.splitIndex=false",
    "core.sparseCheckout=false",
    "core.fsmonitor=false",
    f"core.hooksPath={os.devnull}",
)
_USUAL_BASELINES = ("origin/HEAD", "main", "master")


class GitError(PerfnbError):
    pass


def plain_environment() -> dict[str, str]:
    return {name: value for name, value in os.environ.items() if name not in _LOCATIONS}


def _git(folder: Path, *arguments: str, index: Path | None = None) -> str:
    environment = plain_environment() | {"GIT_OPTIONAL_LOCKS": "0", "LC_ALL": "C"}
    try:
        done = subprocess.run(
            ["git", *(word for setting in _HANDS_OFF for word in ("-c", setting)), *arguments],
            cwd=folder,
            env=environment | ({"GIT_INDEX_FILE": str(index)} if index else {}),
            stdin=subprocess.DEVNULL,
            capture_output=True,
        )
    except OSError as error:
        raise GitError(f"git cannot be run ({error.strerror})") from None
    if done.returncode:
        said = done.stderr.decode(errors="replace").strip().partition("\n")[0]
        raise GitError(f"git {arguments[0]} failed: {said or done.returncode}")
    return os.fsdecode(done.stdout).removesuffix("\n")


@dataclass(frozen=True)
class Repository:
    root: Path

    @classmethod
    def around(cls, folder: Path) -> Repository:
        try:
            return cls(Path(_git(folder, "rev-parse", "--show-toplevel")).resolve())
        except GitError as error:
            outside = "not a git repository" in str(error)
            raise NoBaseline(f"{folder} is not in a git repository" if outside else str(error)) from None

    def commit(self, revision: str) -> str | None:
        try:
            found = _git(
                self.root, "rev-parse", "--verify", "-q", "--end-of-options", f"{revision}^{{commit}}"
            )
        except GitError:
            return None
        return found if found.isalnum() else None  # "^main" gives "^" and a hash

    def resolve(self, revision: str | None) -> tuple[str, str]:
        """Resolve a revision to its name and commit. A CI checkout often has a branch only as the remote's.

        A branch resolves to its merge base, since its later commits are not part of this change.
        """
        for wanted in _USUAL_BASELINES if revision is None else (revision,):
            for name in (wanted, f"origin/{wanted}"):
                if commit := self.commit(name):
                    return name, self._merge_base(name, commit) if self._is_branch(name) else commit
        what = (
            "main or master branch, and no baseline_branch is set"
            if revision is None
            else f"revision {revision!r}"
        )
        self.refuse_shallow(what)
        names = _git(self.root, "for-each-ref", "--format=%(refname:short)").split()
        raise NoBaseline(f"{self.root} has no {what}{suggest(revision or '', names)}")

    def refuse_shallow(self, missing: str) -> None:
        """Raise ``NoBaseline`` if this is a shallow clone, which then explains what is ``missing``."""
        if _git(self.root, "rev-parse", "--is-shallow-repository") == "true":
            raise NoBaseline(
                f"{self.root} is a shallow clone that has no {missing}; fetch it, "
                "as with git fetch --unshallow, or fetch-depth: 0 in actions/checkout"
            )

    def _is_branch(self, name: str) -> bool:
        full = _git(
            self.root, "rev-parse", "--verify", "-q", "--symbolic-full-name", "--end-of-options", name
        )
        return full.startswith(("refs/heads/", "refs/remotes/"))

    def _merge_base(self, name: str, commit: str) -> str:
        # During a merge, the working tree already holds what is being merged.
        heads = list(filter(None, map(self.commit, ("HEAD", "MERGE_HEAD"))))
        try:
            return _git(self.root, "merge-base", commit, *heads) if heads else commit
        except GitError:
            self.refuse_shallow(f"merge base of {name} and HEAD")
            raise NoBaseline(
                f"{name} and HEAD have no common history; to compare with its tip, give {name}~0"
            ) from None

    def tracked(self) -> set[str]:
        return self._listing("ls-files", "-z", "--recurse-submodules")

    def not_ignored(self) -> set[str]:
        """The untracked files that a commit of everything would add."""
        return self._listing("ls-files", "-z", "--others", "--exclude-standard")

    def has_changes(self) -> bool:
        return bool(_git(self.root, "status", "--porcelain", "--untracked-files=no"))

    def imitate(self, folder: Path, commit: str) -> None:
        """Make ``folder`` a repository that borrows the objects, for builds and notebooks that ask git."""
        hashing = _git(self.root, "rev-parse", "--show-object-format")
        _git(folder, "init", "-q", "--template=", f"--object-format={hashing}")
        objects, shallow = (
            self.root / _git(self.root, "rev-parse", "--git-path", name) for name in ("objects", "shallow")
        )
        (folder / ".git/objects/info").mkdir(exist_ok=True)
        (folder / ".git/objects/info/alternates").write_bytes(os.fsencode(objects) + b"\n")
        if shallow.is_file():
            (folder / ".git/shallow").write_bytes(shallow.read_bytes())
        if tags := _git(self.root, "for-each-ref", "--format=%(objectname) %(refname)", "refs/tags"):
            (folder / ".git/packed-refs").write_bytes(os.fsencode(tags) + b"\n")
        _git(folder, "update-ref", "--no-deref", "HEAD", commit)
        _git(folder, "read-tree", commit)

    def export(self, commit: str, folder: Path, index: Path) -> None:
        """Write the commit's files as a checkout would, through filters such as LFS, and with submodules."""
        index.unlink(missing_ok=True)
        _git(self.root, "read-tree", commit, index=index)
        _git(self.root, "checkout-index", "--all", "--force", f"--prefix={folder}{os.sep}", index=index)
        for entry in self._listing("ls-tree", "-r", "-z", commit):
            description, _, path = entry.partition("\t")
            _, kind, pinned = description.split()
            if kind == "commit" and (self.root / path / ".git").exists():
                inner = Repository(self.root / path)
                if inner.commit(pinned) is None:
                    raise NoBaseline(
                        f"the submodule {path} lacks the commit {pinned[:12]}; run git fetch in it"
                    )
                inner.export(pinned, folder / path, index)

    def _listing(self, *arguments: str) -> set[str]:
        return set(filter(None, _git(self.root, *arguments).split("\0")))
