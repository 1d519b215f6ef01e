"""Reading a notebook, and running it in a fresh kernel."""

import json
from collections.abc import Callable
from contextlib import closing
from difflib import SequenceMatcher
from pathlib import Path

import nbformat

from perfnb.formats.evidence import parse_json
from perfnb.formats.files import read_text
from perfnb.formats.gate_request import GateRequest
from perfnb.gate.kernel import Cell, Kernel, KernelSettings
from perfnb.model.check import Check
from perfnb.model.errors import FormatError

_SKIPPED = {"perfnb-skip", "skip-execution"}


def read_notebook(path: Path) -> nbformat.NotebookNode:
    text = read_text(path)
    try:
        data = parse_json(text)
        if not isinstance(data, dict) or "nbformat" not in data:
            raise FormatError("this is not a Jupyter notebook")
        notebook = nbformat.convert(nbformat.reader.reads(json.dumps(data)), 4)
        cells = [
            nbformat.v4.new_code_cell(
                cell.source,
                metadata={
                    "tags": list(cell.get("metadata", {}).get("tags", ())),
                    "saved_id": str(cell.id) if "id" in cell else None,
                },
            )
            if cell.cell_type == "code"
            else nbformat.v4.new_markdown_cell("")
            for cell in notebook.cells
        ]
    except FormatError as error:
        raise FormatError(f"{path}: {error}") from None
    except (AttributeError, KeyError, TypeError, ValueError, nbformat.ValidationError) as error:
        raise FormatError(f"{path}: the notebook is damaged ({str(error).splitlines()[0]})") from None
    fresh: nbformat.NotebookNode = nbformat.v4.new_notebook(cells=cells)
    return fresh


def cells_of(notebook: nbformat.NotebookNode, without: nbformat.NotebookNode | None = None) -> list[Cell]:
    """The cells that the gate runs. What is tagged to be skipped in ``without`` is skipped here too."""
    # A tag that was added today is missing from the baseline, whose cell is no safer to run.
    skipped = [cell for cell in (without.cells if without else ()) if _is_skipped(cell)]
    running = {cell.source.strip() for cell in cells_of(without)} if without else set()
    return [
        Cell(cell.source, f"cell {number} of {len(notebook.cells)}", "raises-exception" in cell.metadata.tags)
        for number, cell in enumerate(notebook.cells, start=1)
        if cell.cell_type == "code" and cell.source.strip() and not _is_skipped(cell)
        if not any(_is_same_cell(cell, other, running) for other in skipped)
    ]


def _is_same_cell(old: nbformat.NotebookNode, new: nbformat.NotebookNode, running: set[str]) -> bool:
    """``running`` holds the sources that today's notebook runs."""
    label, source = new.metadata.saved_id, old.source.strip()
    same_label = label is not None and label == old.metadata.saved_id
    if same_label and not label.isdigit():
        return True
    if source == new.source.strip():
        return same_label or source not in running
    # nbstripout numbers the cells afresh, so such an id may be no more than a position.
    return same_label and source not in running and SequenceMatcher(None, source, new.source).ratio() > 0.5


def _is_skipped(cell: nbformat.NotebookNode) -> bool:
    return bool(cell.cell_type == "code" and not _SKIPPED.isdisjoint(map(str, cell.metadata.tags)))


def run_notebook(
    notebook: nbformat.NotebookNode,
    request: GateRequest,
    settings: KernelSettings,
    on_check: Callable[[Check], None],
) -> str | None:
    """Run every cell, going on after a failed check. Returns what stopped the run, if anything did."""
    with closing(Kernel(request, settings, on_check)) as kernel:
        kernel.start()
        kernel.queue(cells_of(notebook))
        kernel.advance()
    return kernel.problem
