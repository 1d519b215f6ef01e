"""PyTorch: tensors and their gradients, random generators, global modes, compilers and devices."""

import sys
from collections.abc import Callable, Iterator, Set
from contextlib import ExitStack
from functools import cache, partial
from pathlib import Path
from typing import Any

from perfnb.adapters import Adapter
from perfnb.adapters import _torch_devices as devices
from perfnb.adapters import _torch_settings as settings
from perfnb.adapters import _torch_tensors as tensors
from perfnb.adapters import _torch_values as values
from perfnb.model.reasons import MemoryKind
from perfnb.state.allocator import Allocator
from perfnb.state.layout import entries
from perfnb.state.outline import roles
from perfnb.state.visitor import blocked, shared


@cache
def _has_mimalloc(package_file: str) -> bool:
    """Whether this build allocates tensors from a linked-in mimalloc, which there is no way to empty."""
    return any(b"mimalloc" in each.read_bytes() for each in Path(package_file).parent.glob("lib/libc10.so"))


class PyTorch(Adapter):
    dependencies = ("filelock", "mpmath", "networkx", "sympy", "tqdm", "typing_extensions")
    companions = ("functorch", "torchgen")
    rules = {
        "torch.Tensor": tensors.save_tensor,
        "torch.Generator": settings.save_generator,
        # A graph writes to the addresses that it captured, which no name need lead to.
        "torch._CUDAGraph": blocked("a CUDA graph", MemoryKind.DEVICE),
        **entries("torch", "dtype device Size Stream Event", shared),
        **entries("torch", "_CudaStreamBase _CudaEventBase _CudaDeviceProperties", shared),
    }
    irreversible = {
        "PyTorch's set-up": (
            "set_autocast_dtype set_autocast_enabled set_default_device set_default_tensor_type "
            "set_flush_denormal set_num_interop_threads set_stance"
        ),
        "PyTorch's choice of kernels": (
            "enable_cudnn_sdp enable_flash_sdp enable_math_sdp enable_mem_efficient_sdp "
            "preferred_blas_library preferred_linalg_library"
        ),
        "the current CUDA device or stream": "set_device set_per_process_memory_fraction set_stream",
        "PyTorch's operators": "custom_op load_library register_autograd register_fake register_kernel",
        "a tensor's hooks": "register_post_accumulate_grad_hook retain_grad",
    }
    survives_fork = False
    sizes = {"torch.Tensor": values.tensor_size, "torch.UntypedStorage": values.storage_size}
    outlines = {"torch.Tensor": values.outline}
    roles = roles(join="cat concat concatenate hstack vstack", copy="clone")
    remedies = {
        "element loop": "compute on the whole tensor, with torch.where for the branches",
        "growth": "collect the pieces in a list, and call torch.cat once after the loop",
    }
    converters = {"torch.Tensor": values.freeze_tensor, "torch.Module": values.freeze_module}
    random_generators = ("torch.Generator",)
    buffers = {"torch.Tensor": values.access}
    allocators = (
        *("empty", "empty_like", "empty_permuted", "empty_strided"),
        *("Tensor.new_empty", "Tensor.new_empty_strided"),
    )
    compilers = (
        "torch._dynamo.convert_frame:_compile",
        "torch._inductor.compile_fx:compile_fx",
        "torch._inductor.compile_fx:compile_fx_inner",  # a backward pass is compiled when it first runs
        "torch._inductor.async_compile:maybe_warm_pool",
        "torch._inductor.codecache:_worker_compile_cpp",  # on a pool's thread
        "torch._inductor.runtime.triton_heuristics:CachingAutotuner.precompile",
        "torch._inductor.runtime.triton_heuristics:CachingAutotuner.autotune_to_one_config",
        "torch._inductor.runtime.triton_heuristics:CachingAutotuner.coordinate_descent_tuning",
        "torch.utils.cpp_extension:_jit_compile",
    )
    compiled_entries = ("torch._dynamo.eval_frame:_callback_from_stance",)
    compiler_threads = ("torch._inductor.compile_worker",)

    def random_streams(self, attributes: Set[str]) -> Iterator[object]:
        return settings.global_generators(self.library)

    def settings(self) -> Iterator[object]:
        return settings.global_settings(self.library)

    def make_guard(self, stop: Callable[[str], None]) -> Callable[[ExitStack], None]:
        is_imported = "torch.nn.functional" in sys.modules
        return tensors.graph_guard(stop) if is_imported else super().make_guard(stop)

    def allocator(self) -> Allocator | None:
        return Allocator(lambda: False) if _has_mimalloc(self.library.__file__) else None

    def waiters(self) -> Iterator[Callable[[], None]]:
        return devices.waiters(self.library)

    def is_out_of_memory(self, error: BaseException) -> bool:
        return devices.is_out_of_memory(error)

    def is_profiling(self) -> bool:
        return bool(getattr(sys.modules.get("torch.autograd.profiler"), "_is_profiler_enabled", False))

    def watch_pool(self, undo: ExitStack) -> Callable[[], int | str]:
        return partial(devices.pool_peak, devices.pool_usage())

    def fill(self, array: Any, number: int) -> None:
        values.fill(array, number)

    def dirty_free_blocks(self, number: int) -> None:
        devices.dirty_free_blocks(self.library, number)
