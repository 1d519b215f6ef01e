"""Every package that perfnb imports is one that it declares."""

import ast
import re
import sys
import tomllib
from pathlib import Path

ROOT = Path(__file__).parents[2]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
DISTRIBUTIONS = {"zmq": "pyzmq", "_pytest": "pytest"}
# Code that runs only where its library is in use already, or has been asked for.
OPTIONAL = {"pytest": "pytest_plugin/", "wgpu": "collect/gpu/"}
ADAPTERS = "adapters/"


def imports():
    """Each third-party import, as its distribution's name and the importing file."""
    for path in (ROOT / "perfnb").rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_bytes())):
            names = [alias.name for alias in node.names] if isinstance(node, ast.Import) else []
            if isinstance(node, ast.ImportFrom) and not node.level:
                names = [node.module]
            for top in {name.partition(".")[0] for name in names} - {"perfnb", *sys.stdlib_module_names}:
                yield DISTRIBUTIONS.get(top, top.lower()), path.relative_to(ROOT / "perfnb").as_posix()


def required():
    return {re.match(r"[\w-]+", line)[0].replace("-", "_") for line in PROJECT["dependencies"]}


def test_every_import_is_required_or_optional():
    undeclared = {(name, file) for name, file in imports() if name not in required()}
    assert {
        (name, file)
        for name, file in undeclared
        if not file.startswith((ADAPTERS, OPTIONAL.get(name, ADAPTERS)))
    } == set()


def test_every_requirement_is_imported_or_run_as_a_program():
    assert required() - {name for name, _ in imports()} == {"ipykernel", "py_spy"}
