"""Finding and reading what a gate run is given."""

from pathlib import Path

from perfnb.api.loading import read_any
from perfnb.kernels.notebooks import Notebook, is_checked_percent_file, is_runnable, read_notebook
from perfnb.model.check import Evidence
from perfnb.model.errors import UsageError
from perfnb.model.measurement import Measurement


def read_input(file: Path) -> Notebook | Evidence | Measurement:
    return read_notebook(file) if is_runnable(file) else read_any(file)


def files_in(path: Path) -> list[Path]:
    """The files to run for a path. A folder gives only its notebooks, since a script could do anything."""
    if not path.is_dir():
        return [path]
    notebooks, sources = (
        [file for file in path.rglob(pattern) if not any(map(is_hidden, file.relative_to(path).parts))]
        for pattern in ("*.ipynb", "*.py")
    )
    paired = {file.stem for file in notebooks}  # Jupytext keeps one notebook in both forms
    notebooks += (file for file in sources if file.stem not in paired and is_checked_percent_file(file))
    if not notebooks:
        raise UsageError(f"{path} holds no notebook" + "; to run a script, name it" * bool(sources))
    return sorted(notebooks)


def is_hidden(name: str) -> bool:
    return name.startswith(".") or name in ("site-packages", "node_modules")
