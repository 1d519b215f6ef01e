"""The names that a piece of compiled code, and all that it defines, can touch."""

import dis
from functools import lru_cache
from types import CodeType
from typing import NamedTuple

_KINDS = {
    **dict.fromkeys(("LOAD_NAME", "LOAD_GLOBAL", "LOAD_FROM_DICT_OR_GLOBALS"), ("loads",)),
    **dict.fromkeys(("STORE_NAME", "STORE_GLOBAL"), ("stores",)),
    **dict.fromkeys(("DELETE_NAME", "DELETE_GLOBAL"), ("loads", "stores")),
    **dict.fromkeys(("LOAD_ATTR", "LOAD_METHOD", "LOAD_SUPER_ATTR", "IMPORT_FROM"), ("attributes",)),
    **dict.fromkeys(("STORE_ATTR", "DELETE_ATTR"), ("attributes", "stored_attributes")),
    "IMPORT_NAME": ("imports",),
}


class Mentions(NamedTuple):
    loads: tuple[str, ...]
    stores: tuple[str, ...]
    attributes: tuple[str, ...]
    stored_attributes: tuple[str, ...]
    imports: tuple[str, ...]
    """Modules, and ``module.name`` for each name imported from one (``module.*`` included)."""
    strings: tuple[str, ...]


@lru_cache(maxsize=2048)
def mentions(code: CodeType) -> Mentions:
    found: dict[str, list[str]] = {field: [] for field in Mentions._fields}
    constant: object = None
    for instruction in dis.get_instructions(code):
        name = instruction.argval
        for field in _KINDS.get(instruction.opname, ()):
            found[field].append(name)
        if instruction.opname == "IMPORT_NAME" and isinstance(constant, tuple):
            found["imports"] += (f"{name}.{item}" for item in constant)
        elif instruction.opname == "LOAD_CONST":
            constant = name
        elif instruction.opname == "SETUP_ANNOTATIONS":
            found["stores"].append("__annotations__")
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            for field, names in mentions(constant)._asdict().items():
                found[field] += names
        elif isinstance(constant, str):
            found["strings"].append(constant)
    return Mentions(**{field: tuple(dict.fromkeys(names)) for field, names in found.items()})
