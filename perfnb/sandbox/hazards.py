"""Library features whose effects no saved state covers, known by the names that the code mentions."""

import sys
from collections.abc import Iterator, Set

PYPLOT = "matplotlib.pyplot"

_LIBRARIES = {
    **dict.fromkeys(("builtins.input", "getpass"), "input(), which asks the user"),
    **dict.fromkeys(("builtins.breakpoint", "pdb"), "the debugger"),
    **dict.fromkeys(("atexit", "weakref.finalize"), "a clean-up callback, and those would pile up"),
}
_SYS_ATTRIBUTES = {"stdin": "standard input", "modules": "sys.modules, which reaches every module"}
_CALLBACK_METHODS = frozenset(("call_at", "call_later", "call_soon", "call_soon_threadsafe", "register_hook"))


def hazards(libraries: Set[str], attributes: Set[str], had_pyplot: bool) -> Iterator[str]:
    used = libraries | {".".join(name.split(".")[:parts]) for name in libraries for parts in (1, 2)}
    yield from (f"it uses {what}" for name, what in _LIBRARIES.items() if name in used)
    if "sys" in libraries:
        yield from (f"it uses {what}" for name, what in _SYS_ATTRIBUTES.items() if name in attributes)
    for method in sorted(_CALLBACK_METHODS & attributes):
        yield f"it calls {method}, and its callbacks would pile up"
    if "cupy.random" in used:  # its generators live on the device, and give no access to their state
        yield "it uses CuPy's global random state, which cannot be saved"
    # A new figure is noticed when it is made. A change to an open one cannot be.
    pyplot = sys.modules.get(PYPLOT)
    if pyplot and not used.isdisjoint((PYPLOT, "pylab")) and (not had_pyplot or pyplot.get_fignums()):
        yield "it uses pyplot, whose figures are global"
