"""Reading examples out of the installed libraries' docstrings, at run time."""

import ast
import doctest
import inspect
import pkgutil
import re
import textwrap
from typing import NamedTuple

# Whatever might leave the temporary folder: the network, the clipboard, a server, another program.
_OUTSIDE = re.compile(
    r"fetch_|://|url|download|clipboard|sql|gbq|iceberg|DataSource|scipy\.datasets|data_home|input\(|"
    r"subprocess|os\.(?!path)|shutil|ffmpeg|usetex|webagg|['\"](/\w|~|\.\./)|\.use\(['\"]\w*(agg|qt|tk)",
    re.IGNORECASE,
)
_BLOCK = re.compile(r"^( *)\S.*::.*\n((?:\n|\1 +\S.*\n)+)", re.MULTILINE)

# What the libraries' documentation takes for granted, by the name that an example uses.
_GIVEN = {
    "x": "x = np.linspace(0.1, 3, 20)",
    "y": "y = np.cos(np.arange(20))",
    "fig": "fig = plt.figure()",
    "ax": "ax = plt.gca()",
}


class Example(NamedTuple):
    name: str
    statements: list[str]


def read_example(name: str) -> Example | None:
    """``None`` where there is no example, or where it might reach outside its folder."""
    subject = pkgutil.resolve_name(name)
    text = inspect.getdoc(subject) or ""
    pieces = _prompted(text) or (_indented(text) if name.startswith("matplotlib") else [])
    nodes = [node for piece in pieces for node in _parse(piece)]
    statements = [ast.unparse(node) for node in nodes]
    if not statements or _OUTSIDE.search("\n".join(statements)):
        return None
    names = [each for node in nodes for each in ast.walk(node) if isinstance(each, ast.Name)]
    free = {each.id for each in names} - {each.id for each in names if isinstance(each.ctx, ast.Store)}
    given = [code for each, code in _GIVEN.items() if each in free]
    home = inspect.getmodule(subject) if name.startswith("matplotlib") else None
    if home and (neighbours := sorted(free & vars(home).keys() - _GIVEN.keys())):
        given.insert(0, f"from {home.__name__} import {', '.join(neighbours)}")
    return Example(name, given + statements)


def documented_names(module_name: str) -> list[str]:
    """A module's public functions and classes, and the methods that those classes define or inherit."""
    module, names = pkgutil.resolve_name(module_name), []
    for name in getattr(module, "__all__", None) or dir(module):
        value = vars(module).get(name)
        home = str(getattr(value, "__module__", None) or module_name)
        if name[0] != "_" and callable(value) and home.split(".")[0] == module_name.split(".")[0]:
            members = [each for each in dir(value) if each[0] != "_"] if inspect.isclass(value) else []
            names += [f"{module_name}.{name}", *(f"{module_name}.{name}.{each}" for each in members)]
    return names


def _prompted(text: str) -> list[str]:
    """The code after ``>>>``, less the lines that are there to raise."""
    try:
        return [each.source for each in doctest.DocTestParser().get_examples(text) if not each.exc_msg]
    except ValueError:
        return []


def _indented(text: str) -> list[str]:
    """Matplotlib writes most of its examples as ``.. plot::`` directives and literal blocks."""
    blocks = (re.sub(r"(?m)^ *:[\w-]+:.*$", "", match[2]) for match in _BLOCK.finditer(text + "\n"))
    return [textwrap.dedent(block) for block in blocks]


def _parse(code: str) -> list[ast.stmt]:
    try:
        return ast.parse(code).body
    except SyntaxError:  # a signature, or a sketch
        return []
