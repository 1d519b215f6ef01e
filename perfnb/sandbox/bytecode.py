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
}


class Mentions(NamedTuple):
    loads: tuple[str, ...]
    stores: tuple[str, ...]
    attributes: tuple[str, ...]
    stored_attributes: tuple[str, ...]
    imports: tuple[str, ...]
    """Modules, and ``module.name`` for each name imported from one (``module.*`` included).

    Relative names begin with their dots.
    """
    whole_loads: tuple[str, ...]
    """The loads that do more than look up one named attribute."""
    stores_items: tuple[str, ...]
    """The instructions that assign to or delete an item."""
    augments: tuple[str, ...]
    """The operators of its augmented assignments, such as ``+=``."""
    builds: tuple[str, ...]
    """The instructions that make a list, set or dict."""
    strings: tuple[str, ...]


@lru_cache(maxsize=2048)
def mentions(code: CodeType) -> Mentions:
    found: dict[str, list[str]] = {field: [] for field in Mentions._fields}
    instructions = [each for each in dis.get_instructions(code) if each.opname != "EXTENDED_ARG"]
    for position, instruction in enumerate(instructions):
        name = instruction.argval
        for field in _KINDS.get(instruction.opname, ()):
            found[field].append(name)
        if instruction.opname == "IMPORT_NAME":
            level, items = (each.argval for each in instructions[position - 2 : position])
            found["imports"] += _imports("." * level + name, items)
        elif _KINDS.get(instruction.opname) == ("loads",):
            following = instructions[position + 1]
            if "attributes" not in _KINDS.get(following.opname, ()) or following.argval == "__dict__":
                found["whole_loads"].append(name)
        elif instruction.opname in ("STORE_SUBSCR", "STORE_SLICE", "DELETE_SUBSCR"):
            found["stores_items"].append(instruction.opname)
        elif instruction.opname == "BINARY_OP" and instruction.argrepr.endswith("="):
            found["augments"].append(instruction.argrepr)
        elif instruction.opname in ("BUILD_LIST", "BUILD_SET", "BUILD_MAP", "BUILD_CONST_KEY_MAP"):
            found["builds"].append(instruction.opname)
        elif instruction.opname == "SETUP_ANNOTATIONS":
            found["stores"].append("__annotations__")
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            for field, names in mentions(constant)._asdict().items():
                found[field] += names
        elif isinstance(constant, str):
            found["strings"].append(constant)
    return Mentions(**{field: tuple(dict.fromkeys(names)) for field, names in found.items()})


def _imports(module: str, items: tuple[str, ...] | None) -> list[str]:
    if items is None:  # `import a.b` binds `a`
        return [module, module.partition(".")[0]]
    return [module, *(f"{module}{item}" if module.endswith(".") else f"{module}.{item}" for item in items)]
