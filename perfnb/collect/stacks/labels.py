"""Naming frames as the user knows them: by cell, line and source."""

from __future__ import annotations

import linecache
import os
import re
import sys
from collections.abc import Callable
from functools import cache
from types import ModuleType

from perfnb.collect.stacks.collapsed import Place
from perfnb.model.measurement import Source
from perfnb.model.stacks import Frame, FrameKind

_LONGEST = 120
_LIBRARY = re.compile(r"\.so(\.[\d.]+)?$|^\[vdso\]$|^\?$")
_COMPILED = re.compile(r"\.(c|cc|cpp|cxx|cu|h|hh|hpp|inc|inl|src|tcc|S|rs|f|f90|pyx|pxd|pxi)$")
_CELL_FILE = re.compile(r"ipykernel_\d+[\\/]\d+\.py$|^<ipython-input-")
_RUN_CELL = "%run"
"""A notebook that %run runs gets a compiler of its own, whose cells the shell cannot name."""
_FROZEN = re.compile(r"<frozen ([\w.]+)>")


class Labels:
    def __init__(self, file: str | None, source: Source | None, is_users: Callable[[str], bool]) -> None:
        """``file`` and ``source`` are those of the checked code."""
        self._file, self._source = file, source
        self._is_users = is_users
        self._modules = _module_names()
        self.frame = cache(self._frame)

    def module(self, place: Place) -> str:
        frozen = _FROZEN.fullmatch(place.file)
        return frozen[1] if frozen else self._modules.get(place.file, "")

    def is_native(self, place: Place) -> bool:
        file = place.file
        if file.endswith(".py") or file.startswith("<"):
            return False
        return bool(_LIBRARY.search(file) or _COMPILED.search(file)) or not place.line

    def _frame(self, place: Place) -> Frame:
        function, file, line = shortened_source(place.function), place.file, place.line or None
        if self.is_native(place):
            return Frame(
                "native",
                "" if function.startswith("0x") else function,
                shortened_source(os.path.basename(file)),
            )
        typed = self._source.line(line) if self._source and file == self._file else None
        cell = cell_name(file)
        if typed is None and cell is None and (_FROZEN.fullmatch(file) or not self._is_users(file)):
            return Frame("library", function, self._path(place))
        text = linecache.getline(file, place.line) if typed is None else typed
        kind: FrameKind = "user" if typed is None else "checked"
        return Frame(kind, function, cell or self._path(place), line, shortened_source(text.strip()))

    def _path(self, place: Place) -> str:
        """A frame's path from the top of its package. The rest is noise, and may be private."""
        module = self.module(place)
        if _FROZEN.fullmatch(place.file):
            return f"{module.replace('.', '/')}.py"
        return _from_package(place.file, module)


def file_label(file: str) -> str:
    """A file's path from the top of its package."""
    return _from_package(file, _module_names().get(file, ""))


def _from_package(file: str, module: str) -> str:
    depth = module.count(".") + 1 + file.endswith("__init__.py")
    return shortened_source("/".join(file.split(os.sep)[-depth:]))


def cell_name(file: str) -> str | None:
    """``In[3]``, if IPython compiled this file."""
    ipython = sys.modules.get("IPython")
    shell = ipython and ipython.get_ipython()
    if not shell:
        return None
    if hasattr(shell.compile, "format_code_name"):
        named = shell.compile.format_code_name(file)
        return str(named[1]) if named else _RUN_CELL if _CELL_FILE.search(file) else None
    if numbered := re.match(r"<ipython-input-(\d+)-", file):
        return f"In[{numbered[1]}]"
    if "ipykernel" not in os.path.basename(os.path.dirname(file)) or os.sep + "ipykernel" + os.sep in file:
        return None
    # Older IPythons keep no map of their files. A cell that is not in the history is the running one.
    text, history = "".join(linecache.getlines(file)).strip(), shell.history_manager.input_hist_parsed
    numbers = [number for number, cell in enumerate(history) if cell.strip() == text]
    return f"In[{numbers[-1] if numbers else len(history) - 1}]"


def _module_names() -> dict[str, str]:
    names = {}
    for name, module in list(sys.modules.items()):
        if issubclass(type(module), ModuleType):
            namespace = object.__getattribute__(module, "__dict__")  # without waking a lazy module
            if isinstance(file := namespace.get("__file__"), str):
                names[file] = str(getattr(namespace.get("__spec__"), "name", name))
    return names


def shortened_source(text: str) -> str:
    return text if len(text) <= _LONGEST else f"{text[: _LONGEST - 1]}…"
