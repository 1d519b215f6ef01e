"""Stopping a run before it changes a wgpu buffer or texture in a way that cannot be undone."""

import inspect
import weakref
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial, wraps
from typing import Any

from perfnb.state.patching import Method, shadow
from perfnb.state.wgpu_notes import api

kept: weakref.WeakKeyDictionary[Any, str | None] = weakref.WeakKeyDictionary()
"""The buffers and textures that outlast a run. Each whose contents cannot be restored has a noun."""

# By class and method, the parameter that names what is changed.
_TARGETS = {
    "GPUQueue": {"write_buffer": "buffer", "write_texture": "destination"},
    "GPUBuffer": dict.fromkeys(("write_mapped", "unmap", "destroy"), "self"),
    "GPUTexture": {"destroy": "self"},
    "GPUCommandEncoder": {
        **dict.fromkeys(("copy_buffer_to_buffer", "copy_buffer_to_texture"), "destination"),
        **dict.fromkeys(("copy_texture_to_buffer", "copy_texture_to_texture"), "destination"),
        "clear_buffer": "buffer",
    },
}


def guard_kept(undo: ExitStack, stop: Callable[[str], None]) -> None:
    for owner, methods in _TARGETS.items():
        for name, parameter in methods.items():
            shadow(undo, getattr(api(), owner), name, partial(_guarded, parameter, stop))


def _guarded(parameter: str, stop: Callable[[str], None], original: Method) -> Method:
    position = list(inspect.signature(original).parameters).index(parameter)

    @wraps(original)
    def method(*args: Any, **kwargs: Any) -> Any:
        item: Any = args[position] if position < len(args) else kwargs.get(parameter)
        if hasattr(item, "get"):  # the description of a place in it
            item = item.get("texture") or item.get("buffer")
        if isinstance(item, api().GPUObjectBase) and item in kept:
            if original.__name__ == "destroy":
                stop("destroying a wgpu buffer or texture cannot be undone")
            elif what := kept[item]:
                change = "unmapping" if original.__name__ == "unmap" else "a write to"
                stop(f"{change} {what} cannot be undone")
        return original(*args, **kwargs)

    return method
