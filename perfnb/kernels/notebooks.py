"""Reading a notebook or a script, and running it in a fresh kernel."""

import ast
import json
import re
import warnings
from collections.abc import Callable
from contextlib import closing
from difflib import SequenceMatcher
from pathlib import Path
from typing import Any, NamedTuple

from perfnb.formats.evidence import parse_json
from perfnb.formats.files import decode, read_text
from perfnb.formats.gate_request import GateRequest
from perfnb.formats.percent import percent_cells
from perfnb.kernels.kernel import Cell, Kernel, KernelSettings
from perfnb.kernels.processes import CellKind
from perfnb.model.check import Check
from perfnb.model.errors import FormatError

_SKIPPED = {"perfnb-skip", "skip-execution"}
_PLAIN_LABELS = {"script": "the script", "statement": "the run"}


class SavedCell(NamedTuple):
    source: str
    """Empty for any cell but code."""
    tags: frozenset[str] = frozenset()
    id: str | None = None
    kind: CellKind = "cell"

    @property
    def is_skipped(self) -> bool:
        return not _SKIPPED.isdisjoint(self.tags)


class Notebook(NamedTuple):
    cells: tuple[SavedCell, ...]

    @property
    def runs_own_file(self) -> bool:
        """Whether its cell only starts a program, such as pytest, that reads the code from the file."""
        return any(cell.kind == "statement" for cell in self.cells)


def is_runnable(path: Path) -> bool:
    return path.suffix.lower() in (".ipynb", ".py")


def is_checked_percent_file(path: Path) -> bool:
    """Whether it is a notebook in the percent format that uses perfnb."""
    try:
        text = decode(path.read_bytes(), errors="replace") if path.is_file() else ""
    except OSError:
        return False
    return "perfnb" in text and bool(percent_cells("\n".join(text.splitlines())))


def read_notebook(path: Path) -> Notebook:
    """Read a notebook. A ``.py`` file is in the percent format, or else is a script, read as one cell."""
    text = read_text(path)
    if path.suffix.lower() == ".py":
        return _python_file(path, text.replace("\r\n", "\n").replace("\r", "\n"))
    try:
        data = parse_json(text)
        if not isinstance(data, dict) or "nbformat" not in data:
            raise FormatError("this is not a Jupyter notebook")
        cells = (data if data["nbformat"] == 4 else _upgraded(data))["cells"]
        if not isinstance(cells, list):
            raise ValueError("its cells are not a list")
        return Notebook(tuple(map(_saved_cell, cells)))
    except FormatError as error:
        raise FormatError(f"{path}: {error}") from None
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        cause = f"{error} is missing" if isinstance(error, KeyError) else str(error).partition("\n")[0]
        raise FormatError(f"{path}: the notebook is damaged ({cause})") from None


def _python_file(path: Path, text: str) -> Notebook:
    if cells := percent_cells(text):
        return Notebook(tuple(SavedCell(*cell) for cell in cells))
    if re.search(r"^(# ?)?%%perfcheck\b", text, re.MULTILINE):
        raise FormatError(f"{path}: %%perfcheck needs cells; begin each with a line `# %%`")
    try:
        with warnings.catch_warnings(action="ignore"):
            ast.parse(text)
    except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
        place = (
            f"line {error.lineno}: {error.msg}" if isinstance(error, SyntaxError) and error.lineno else error
        )
        raise FormatError(f"{path}: this is not valid Python ({place})") from None
    return Notebook((SavedCell(text, kind="script"),))


def _upgraded(data: dict[str, Any]) -> Any:
    import nbformat  # only for an old format: beside JupyterLab, its import takes seconds

    try:
        return nbformat.convert(nbformat.reader.reads(json.dumps(data)), 4)
    except nbformat.ValidationError as error:
        raise ValueError(str(error)) from None


def _saved_cell(cell: Any) -> SavedCell:
    if cell["cell_type"] != "code":
        return SavedCell("")
    source, tags = cell["source"], cell.get("metadata", {}).get("tags", [])
    if not isinstance(source, str | list) or not isinstance(tags, list):
        raise ValueError("a cell's source is not text, or its tags are not a list")
    return SavedCell("".join(source), frozenset(map(str, tags)), str(cell["id"]) if "id" in cell else None)


def cells_of(notebook: Notebook, without: Notebook | None = None) -> list[Cell]:
    """The cells that the gate runs. What is tagged to be skipped in ``without`` is skipped here too."""
    # A tag that was added today is missing from the baseline, whose cell is no safer to run.
    skipped = [cell for cell in (without.cells if without else ()) if cell.is_skipped]
    running = {cell.source.strip() for cell in cells_of(without)} if without else set()
    return [
        Cell(
            cell.source,
            _PLAIN_LABELS.get(cell.kind, f"cell {number} of {len(notebook.cells)}"),
            "raises-exception" in cell.tags,
            number=number,
            kind=cell.kind,
        )
        for number, cell in enumerate(notebook.cells, start=1)
        if cell.source.strip() and not cell.is_skipped
        if not any(_is_same_cell(cell, other, running) for other in skipped)
    ]


def _is_same_cell(old: SavedCell, new: SavedCell, running: set[str]) -> bool:
    """Whether two revisions' cells are the same cell. ``running`` holds the sources that the new one runs."""
    source, same_id = old.source.strip(), new.id is not None and new.id == old.id
    if same_id and not str(new.id).isdigit():
        return True
    if source == new.source.strip():
        return same_id or source not in running
    # nbstripout numbers the cells afresh, so such an id may be no more than a position.
    return same_id and source not in running and SequenceMatcher(None, source, new.source).ratio() > 0.5


def run_notebook(
    notebook: Notebook,
    request: GateRequest,
    settings: KernelSettings,
    on_check: Callable[[Check], None],
) -> str | None:
    """Run every cell, going on after a failed check. Returns what stopped the run, if anything did."""
    with closing(Kernel(request, settings, on_check)) as kernel:
        kernel.start(cells=(cells := cells_of(notebook)))
        kernel.queue(cells)
        kernel.advance()
    return kernel.problem
