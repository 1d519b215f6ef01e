"""Small real git repositories."""

import hashlib
import os
import subprocess
from pathlib import Path

import nbformat
from nbformat.v4 import new_code_cell, new_notebook

SETTINGS = (
    "user.name=a",
    "user.email=a@example.invalid",
    "commit.gpgsign=false",
    "protocol.file.allow=always",
)


def git(root, *arguments):
    settings = [word for setting in SETTINGS for word in ("-c", setting)]
    done = subprocess.run(["git", *settings, *map(str, arguments)], cwd=root, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


def write(root, files):
    """A list is a notebook's cells, where a tuple is a cell and its tag. ``None`` deletes the file."""
    for name, content in files.items():
        path = Path(root, name)
        path.parent.mkdir(parents=True, exist_ok=True)
        if content is None:
            path.unlink()
        elif isinstance(content, list):
            tagged = (cell if isinstance(cell, tuple) else (cell,) for cell in ("%load_ext perfnb", *content))
            cells = [new_code_cell(source, metadata={"tags": tags}) for source, *tags in tagged]
            nbformat.write(new_notebook(cells=cells), path)
        else:
            path.write_text(content)


def repository(root, files):
    write(root, files)
    git(root, "init", "-q", "-b", "main")
    git(root, "add", ".")
    git(root, "commit", "-qm", "first")
    return Path(root).resolve()


def fingerprint(root):
    """Every file and folder, with those of .git, but without the bytecode that any run leaves."""
    return {
        os.path.relpath(path, root): path.is_file() and hashlib.sha256(path.read_bytes()).hexdigest()
        for path in Path(root).rglob("*")
        if "__pycache__" not in path.parts
    }
