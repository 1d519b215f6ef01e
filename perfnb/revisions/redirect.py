"""Makes a Python process import a copy of the repository wherever it would import the repository itself.

This file is copied beside a ``sitecustomize`` on each side's ``PYTHONPATH``, so it also reaches the programs
that a notebook starts. It must import nothing but the standard library.
"""

from __future__ import annotations

import os
import sys
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from importlib.util import spec_from_file_location

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence
    from typing import Any

SOURCES_READ: set[str] = set()
"""The source files read, including those loaded by path, and the watched files that were opened."""
OWN: dict[str, str] = {}
"""The repository's packages, however they were installed, and the folder of each one's project."""

GUARD_MARK = "guard-links"
WATCH_LIST = "watched-files"
"""Names the files of the working tree that a side must not open, with a zero byte between them."""

_INSTALLED = {"site-packages", "dist-packages"}


def environments() -> list[str]:
    return [os.path.realpath(prefix) for prefix in {sys.prefix, sys.base_prefix}]


def is_installed_copy(name: str, file: str) -> bool:
    top = name.partition(".")[0]
    return top in OWN and not _INSTALLED.isdisjoint(file.split(os.sep))


def _within(path: str, folder: str) -> bool:
    return (path + os.sep).startswith(folder + os.sep)


class Redirect:
    """An import finder, first on ``sys.meta_path``, that redirects the others' finds into the copy."""

    def __init__(self, root: str, copy: str) -> None:
        self._root, self._copy = root, copy
        self._first_path = list(sys.path)
        self._inner_environments = [each for each in environments() if each != root and _within(each, root)]

    def moved(self, path: str) -> str | None:
        """Map a path in the repository to the same path in the copy."""
        real = os.path.realpath(path)
        if not _within(real, self._root) or _within(real, self._copy):
            return None
        rest = real[len(self._root) :]
        if not _INSTALLED.isdisjoint(rest.split(os.sep)):
            return None
        return None if any(_within(real, each) for each in self._inner_environments) else self._copy + rest

    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: Any = None
    ) -> ModuleSpec | None:
        if name.partition(".")[0] == "perfnb":  # both sides need the gate's own, even in its repository
            return None if path else PathFinder.find_spec(name, self._first_path)
        finders = (finder for finder in sys.meta_path if finder is not self and hasattr(finder, "find_spec"))
        spec = next(filter(None, (finder.find_spec(name, path, target) for finder in finders)), None)
        if spec is None:
            return None if path else self._lost(name)
        if spec.has_location and spec.origin:
            if moved := self.moved(spec.origin):
                return self._in_copy(name, path, moved, spec.submodule_search_locations is not None)
            if is_installed_copy(name, spec.origin):
                return self._search(name, path or self._homes(OWN.get(name, self._copy))) or spec
        elif any(map(self.moved, places := list(spec.submodule_search_locations or ()))):  # a namespace
            spec.submodule_search_locations = [self.moved(place) or place for place in places]
        return spec

    def _in_copy(
        self, name: str, path: Sequence[str] | None, file: str, is_package: bool
    ) -> ModuleSpec | None:
        if os.path.isfile(file):
            return spec_from_file_location(name, file)
        # A module may have become a package since, or the project may have moved into src/.
        parent = os.path.dirname(os.path.dirname(file) if is_package else file)
        if spec := self._search(name, [parent, *(path or self._homes(self._copy))]):
            return spec
        # To return None would let the next finder hand over the working tree's.
        raise ModuleNotFoundError(f"No module named {name!r}", name=name)

    def _lost(self, name: str) -> ModuleSpec | None:
        """Look for a module under .pth folders that this revision does not have yet."""
        if any(_within(entry, self._copy) and os.path.basename(entry) == "src" for entry in sys.path):
            return self._search(name, self._homes(self._copy))
        return self._search(name, self._homes(OWN[name])) if name in OWN else None

    def _homes(self, project: str) -> list[str]:
        return [os.path.join(project, "src"), project, os.path.join(project, "python")]

    def _search(self, name: str, folders: Sequence[str]) -> ModuleSpec | None:
        places = [self.moved(folder) or folder for folder in folders]
        spec = PathFinder.find_spec(name, [place for place in places if _within(place, self._copy)])
        return spec if spec and spec.has_location else None

    def move_script(self) -> None:
        """If the running script is in the repository, restart with the copy's version of it."""
        words, arguments = getattr(sys, "orig_argv", None), getattr(sys, "argv", None)
        if not (words and arguments and os.path.isfile(arguments[0])):
            return
        if (script := self.moved(arguments[0])) and _within(os.path.realpath(script), self._copy):
            os.execv(sys.executable, [*words[: -len(arguments)], script, *arguments[1:]])

    def before_write(self, event: str, details: tuple[Any, ...]) -> None:
        """An audit hook that replaces a link to the user's large file with a copy, before a write."""
        if event != "open" or not details[2] & (os.O_WRONLY | os.O_RDWR) or isinstance(details[0], int):
            return
        real = os.path.realpath(os.fsdecode(details[0]))
        link = self.moved(real)
        if link and os.path.islink(link) and os.readlink(link) == real and os.path.isfile(real):
            import shutil

            os.unlink(link)
            if not details[2] & os.O_TRUNC or not details[2] & os.O_CREAT:
                shutil.copy2(real, link)

    def find_own(self, project_name: str | None) -> None:
        """Find the packages installed from this repository.

        ``pip install .`` records where its copy came from.
        """
        if project_name and self._search(project_name, self._homes(self._copy)):
            OWN[project_name] = self._copy
        for site in (
            entry for entry in sys.path if os.path.basename(entry) in _INSTALLED and os.path.isdir(entry)
        ):
            for info in (
                os.path.join(site, name) for name in os.listdir(site) if name.endswith(".dist-info")
            ):
                if project := self._source_of(info):
                    OWN.update(dict.fromkeys(_top_levels(info), project))
        OWN.pop("perfnb", None)

    def _source_of(self, info: str) -> str | None:
        try:
            with open(os.path.join(info, "direct_url.json"), "rb") as file:
                import json
                from urllib.parse import unquote, urlsplit

                origin = json.load(file)
            return self.moved(unquote(urlsplit(origin["url"]).path)) if "dir_info" in origin else None
        except (OSError, ValueError, KeyError, TypeError):
            return None


def _top_levels(info: str) -> set[str]:
    try:
        with open(os.path.join(info, "RECORD"), encoding="utf-8", errors="replace") as lines:
            files = [line.partition(",")[0] for line in lines]
    except OSError:
        return set()
    names = {file.partition("/")[0].partition(".")[0] for file in files if file.endswith((".py", ".so"))}
    # An editable install's own loader is no part of the project.
    return {name for name in names if name.isidentifier() and "editable" not in name}


def _watch(files: set[str]) -> None:
    names = set(map(os.path.basename, files))

    def note(event: str, details: tuple[Any, ...]) -> None:
        if event == "open" and not isinstance(details[0], int) and not details[2] & os.O_WRONLY:
            path = os.fsdecode(details[0])
            if os.path.basename(path) in names and (real := os.path.realpath(path)) in files:
                SOURCES_READ.add(real)

    sys.addaudithook(note)


def install(root: str, copy: str, project_name: str | None) -> None:
    redirect = Redirect(root, copy)
    redirect.move_script()
    redirect.find_own(project_name)
    sys.path[:] = [redirect.moved(entry) or entry if os.path.isabs(entry) else entry for entry in sys.path]
    sys.meta_path.insert(0, redirect)
    get_code = SourceFileLoader.get_code

    def noted_get_code(self: Any, fullname: str) -> Any:
        SOURCES_READ.add(os.path.abspath(self.path))
        return get_code(self, fullname)

    SourceFileLoader.get_code = noted_get_code  # type: ignore[method-assign]
    here = os.path.dirname(__file__)
    if os.path.exists(os.path.join(here, GUARD_MARK)):  # only then, since a hook slows every audited call
        sys.addaudithook(redirect.before_write)
    if os.path.exists(watch_list := os.path.join(here, WATCH_LIST)):
        with open(watch_list, "rb") as file:
            _watch(set(os.fsdecode(file.read()).split("\0")))
    hidden = PathFinder.find_spec("sitecustomize", [entry for entry in sys.path if entry != here])
    if hidden and hidden.loader:  # the environment's own
        hidden.loader.exec_module(sys.modules["sitecustomize"])
