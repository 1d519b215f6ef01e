"""Writing small notebooks."""

from pathlib import Path

import nbformat
from nbformat.v4 import new_code_cell, new_markdown_cell, new_notebook


def notebook(*cells, path="n.ipynb"):
    """Its own cells are the third and later. The kernel that it names is not installed."""
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    cells = [new_markdown_cell("# Title"), *map(new_code_cell, ("%load_ext perfnb", *cells))]
    metadata = {"kernelspec": {"name": "gone", "display_name": "gone"}}
    nbformat.write(new_notebook(cells=cells, metadata=metadata), path)
    return path
