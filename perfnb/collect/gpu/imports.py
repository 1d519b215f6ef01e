"""Detecting an import that happens during a run."""

import sys
from collections.abc import Callable, Collection, Sequence
from contextlib import ExitStack
from importlib.machinery import ModuleSpec
from types import ModuleType

from perfnb.state.patching import Method, shadow

# Importing one of these starts a collector. They must be known before that, when no adapter is loaded.
WEBGPU_MODULE = "wgpu.backends.wgpu_native"
CUDA_MODULES = (
    *("cupy", "torch", "numba.cuda", "triton", "jax", "tensorflow"),
    *("pycuda", "cuda.bindings", "cuda.core", "warp", "cudf"),
)


class ImportWatch:
    """Calls back as soon as one of the named modules has been imported, before its importer goes on."""

    def __init__(self, names: Collection[str], callback: Callable[[str], None]) -> None:
        self._names, self._callback = names, callback
        self._undo = ExitStack()
        sys.meta_path.insert(0, self)

    def close(self) -> None:
        self._undo.close()
        if self in sys.meta_path:
            sys.meta_path.remove(self)

    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name not in self._names:
            return None
        # Only the finders after this one: a check within a check has a watch of its own.
        for finder in sys.meta_path[sys.meta_path.index(self) + 1 :]:
            if hasattr(finder, "find_spec") and (spec := finder.find_spec(name, path, target)):
                shadow(self._undo, spec.loader, "exec_module", self._announcing)
                return spec
        return None

    def _announcing(self, original: Method) -> Method:
        def exec_module(module: ModuleType) -> None:
            original(module)
            if module.__name__ in self._names:  # a loader may serve many modules
                self._callback(module.__name__)

        return exec_module
