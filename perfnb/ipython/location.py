"""Finding the notebook that a kernel serves, and so its project."""

import os
from dataclasses import replace
from pathlib import Path
from typing import Any

from perfnb.api.project import Project
from perfnb.formats.gate_request import gate_request


def project_of(shell: Any) -> Project:
    """Find the project of the kernel's notebook, or of the working directory if the notebook is unknown."""
    if gate_request():
        return Project.around()
    hints = (shell.user_ns.get("__vsc_ipynb_file__"), os.environ.get("JPY_SESSION_NAME"))  # VS Code, Jupyter
    paths = (Path(hint) for hint in hints if isinstance(hint, str) and hint.endswith(".ipynb"))
    notebook = next((path for path in paths if path.is_absolute() and path.is_file()), None)
    return replace(Project.around(notebook and notebook.parent), notebook=notebook)
