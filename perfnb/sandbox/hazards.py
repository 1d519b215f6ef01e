"""Library features whose effects no saved state covers, known by the names that the code mentions."""

from collections.abc import Container, Iterator, Set

from perfnb import adapters
from perfnb.model.reasons import Kind, Reason

_LIBRARIES = {
    **dict.fromkeys(("builtins.input", "getpass"), "input(), which asks the user"),
    **dict.fromkeys(("builtins.breakpoint", "pdb"), "the debugger"),
    **dict.fromkeys(("atexit", "weakref.finalize"), "a clean-up callback, and those would pile up"),
}
_SYS_ATTRIBUTES = {"stdin": "standard input", "modules": "sys.modules, which reaches every module"}
_CALLBACK_METHODS = frozenset(("call_at", "call_later", "call_soon", "call_soon_threadsafe", "register_hook"))


def hazards(libraries: Set[str], attributes: Set[str], imported_before: Container[str]) -> Iterator[Reason]:
    used = libraries | {".".join(name.split(".")[:parts]) for name in libraries for parts in (1, 2)}
    yield from (Reason(Kind.USES_UNSAVABLE, name, what) for name, what in _LIBRARIES.items() if name in used)
    if "sys" in libraries:
        yield from (
            Reason(Kind.USES_UNSAVABLE, name, what)
            for name, what in _SYS_ATTRIBUTES.items()
            if name in attributes
        )
    for method in sorted(_CALLBACK_METHODS & attributes):
        yield Reason(Kind.ADDS_CALLBACKS, method)
    for adapter in adapters.loaded():
        for clause in adapter.hazards(used, imported_before):
            yield Reason(Kind.LIBRARY_EFFECT, adapter.package, clause)
        if adapter.uses_workers(used):
            yield Reason(Kind.WORKER_PROCESSES, adapter.package)
        if adapter.package in used:
            named = {*attributes, *(name.rpartition(".")[2] for name in libraries)}
            for what, calls in adapter.irreversible.items():
                for call in sorted(named.intersection(calls.split()))[:1]:
                    yield Reason(Kind.IRREVERSIBLE_CALL, call, what)
