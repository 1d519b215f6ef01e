"""Library features whose effects no saved state covers, known by the names that the code mentions."""

from collections.abc import Container, Iterator, Set

from perfnb import adapters

_LIBRARIES = {
    **dict.fromkeys(("builtins.input", "getpass"), "input(), which asks the user"),
    **dict.fromkeys(("builtins.breakpoint", "pdb"), "the debugger"),
    **dict.fromkeys(("atexit", "weakref.finalize"), "a clean-up callback, and those would pile up"),
}
_SYS_ATTRIBUTES = {"stdin": "standard input", "modules": "sys.modules, which reaches every module"}
_CALLBACK_METHODS = frozenset(("call_at", "call_later", "call_soon", "call_soon_threadsafe", "register_hook"))


def hazards(libraries: Set[str], attributes: Set[str], imported_before: Container[str]) -> Iterator[str]:
    used = libraries | {".".join(name.split(".")[:parts]) for name in libraries for parts in (1, 2)}
    yield from (f"it uses {what}" for name, what in _LIBRARIES.items() if name in used)
    if "sys" in libraries:
        yield from (f"it uses {what}" for name, what in _SYS_ATTRIBUTES.items() if name in attributes)
    for method in sorted(_CALLBACK_METHODS & attributes):
        yield f"it calls {method}, and its callbacks would pile up"
    for adapter in adapters.loaded():
        yield from adapter.hazards(used, imported_before)
