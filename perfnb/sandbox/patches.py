"""Finding what others have added to a known library's classes: accessors and monkeypatches."""

import sys
from collections.abc import Iterator, Set
from functools import lru_cache
from types import FunctionType
from typing import Any

from perfnb import adapters
from perfnb.sandbox import origin
from perfnb.state.layout import instance_dict


def added_code(package: str, attributes: Set[str]) -> Iterator[Any]:
    """The functions and classes from elsewhere that the package's classes have under these names."""
    for cls in _classes_by_package(len(sys.modules)).get(package, ()):
        namespace = vars(cls)
        for name in attributes & namespace.keys():
            yield from (each for each in _code_in(namespace[name]) if _package(each) != package)


@lru_cache(maxsize=1)
def _classes_by_package(module_count: int) -> dict[str, list[type]]:
    """The installed classes that take attributes. There are new ones only after an import."""
    found: dict[str, list[type]] = {}
    seen, pending = set[int](), [object]
    while pending:
        for cls in type.__subclasses__(pending.pop()):
            if id(cls) not in seen:
                seen.add(id(cls))
                pending.append(cls)
                if not origin.is_native_class(cls) and adapters.has_adapter(package := _package(cls)):
                    found.setdefault(package, []).append(cls)
    return found


def _code_in(value: Any) -> list[Any]:
    if isinstance(value, property):
        inside = [value.fget, value.fset]
    elif isinstance(value, classmethod | staticmethod):
        inside = [value.__func__]
    elif hasattr(type(value), "__get__") and not isinstance(value, FunctionType):
        inside = [type(value), *(instance_dict(value) or {}).values()]  # an accessor holds its class
    else:
        inside = [value]
    return [each for each in inside if issubclass(type(each), FunctionType | type)]


def _package(code: Any) -> str:
    if isinstance(code, FunctionType):
        return origin.package_of(code.__globals__)
    return str(vars(code).get("__module__") or getattr(code, "__module__", "")).partition(".")[0]
