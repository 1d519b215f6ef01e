"""The files of code that this process has loaded."""

import os
import sys
from contextlib import suppress
from types import ModuleType


def module_files() -> dict[str, str]:
    """The loaded modules' files, by module name. Lazy modules are not imported."""
    files = {}
    for name, module in list(sys.modules.items()):
        if issubclass(type(module), ModuleType):
            file = object.__getattribute__(module, "__dict__").get("__file__")
            if isinstance(file, str) and os.path.isabs(file):
                files[name] = file
    return files


def native_files() -> set[str]:
    """Shared libraries and extension modules. Without ``/proc``, only the latter."""
    found = {file for file in module_files().values() if file.endswith((".so", ".pyd", ".dylib"))}
    with suppress(OSError), open("/proc/self/maps", "rb") as maps:
        for fields in (line.rstrip(b"\n").split(maxsplit=5) for line in maps):
            if len(fields) == 6 and b"x" in fields[1] and os.path.isfile(fields[5]):
                found.add(os.fsdecode(fields[5]))
    return found
