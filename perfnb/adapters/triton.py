"""Triton: kernels, which stay compiled and tuned, its compiler, and its knobs."""

import sys
from collections.abc import Iterator
from typing import Any

from perfnb.adapters import Adapter
from perfnb.state.layout import entries, readable
from perfnb.state.slots import Attributes
from perfnb.state.visitor import Visitor, shared

_CALLBACKS = (
    *("fn", "launch_metadata", "pre_run_hooks", "configs", "values"),
    *("pre_hook", "post_hook", "perf_model", "early_config_prune"),
)


def _kernel(value: Any, visit: Visitor) -> None:
    """Follow a kernel's function and hooks, and not the module globals that it also keeps."""
    own = vars(value)
    visit.follow([own.get(name) for name in _CALLBACKS], private=True)


class Triton(Adapter):
    rules = {
        **entries("triton", "KernelInterface JITCallable", _kernel),
        "triton.ASTSource": _kernel,
        **entries("triton", "CompiledKernel GPUTarget constexpr dtype", shared),
    }
    irreversible = {"Triton's set-up": "_unsafe_update_src reset_active set_active set_allocator"}
    survives_fork = False
    compilers = (
        "triton.compiler.compiler:compile",
        "triton.compiler.compiler:CompiledKernel._init_handles",
        "triton.runtime.jit:JITFunction.create_binder",
        "triton.runtime.jit:JITFunction._do_compile",
        "triton.runtime.driver:_create_driver",  # it builds a module with the C compiler
        "triton.runtime.autotuner:Autotuner._bench",
    )
    is_result = entries("triton", "KernelInterface JITCallable ASTSource CompiledKernel", False)

    def settings(self) -> Iterator[object]:
        knobs: Any = sys.modules.get("triton.knobs")
        for group in list(vars(knobs).values()) if hasattr(knobs, "base_knobs") else ():
            if isinstance(group, knobs.base_knobs):
                yield Attributes(vars(group), type(group))

    def traits(self, value: Any) -> Iterator[object]:
        """A kernel's source, on which a cached search depends as it does on the user's code."""
        yield from readable(
            value, ("hash",) if type(value).__name__ == "CompiledKernel" else ("value", "name")
        )
        yield from [value] if type(value).__name__ == "Config" else getattr(value, "configs", ())
