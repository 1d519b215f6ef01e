"""PyTorch: tensors and their gradients, random generators, global modes and its CUDA pool."""

import inspect
import sys
from collections.abc import Callable, Iterator, Set
from contextlib import ExitStack, contextmanager
from functools import cache, partial
from pathlib import Path
from time import perf_counter
from typing import Any, NamedTuple

from perfnb.adapters import Adapter
from perfnb.model.reasons import MemoryKind
from perfnb.state.allocator import Allocator
from perfnb.state.buffers import Access
from perfnb.state.freezer import Freezer, grid
from perfnb.state.layout import entries
from perfnb.state.nodes import Grid, Unknown
from perfnb.state.outline import Outline, roles
from perfnb.state.patching import Method, override, shadow
from perfnb.state.sizes import Size
from perfnb.state.slots import Guarded, Setting, Slot, Watched
from perfnb.state.visitor import Visitor, blocked, shared

_HIDDEN_PEAK = (
    "PyTorch stayed below an earlier peak of its pool; "
    "call torch.cuda.reset_peak_memory_stats() at the top of the cell"
)


class _TensorState(NamedTuple):
    view: Any
    elements: Any
    grad: Any
    requires_grad: bool
    version: int | None
    """Autograd's count of in-place changes. A graph that the first run built refuses any other."""


def _version(tensor: Any) -> int | None:
    return None if tensor.is_inference() else int(tensor._version)


class _Tensor(Slot):
    __slots__ = ()

    @property
    def nbytes(self) -> int:
        return int(self.target.numel() * self.target.element_size())

    def read(self) -> _TensorState:
        tensor = self.target
        return _TensorState(
            tensor.data, tensor.data.clone(), tensor.grad, tensor.requires_grad, _version(tensor)
        )

    def holds(self, state: _TensorState) -> bool:
        tensor, now, then = self.target, self.target.data, state.elements
        if tensor.grad is not state.grad or (tensor.requires_grad, _version(tensor)) != state[-2:]:
            return False
        return self._is_on(state.view) and bool(((now == then) | (now != now) & (then != then)).all())

    def obstacle(self, state: _TensorState) -> str | None:
        return None if self.target.grad_fn is None else "a tensor, by tying it to an autograd graph,"

    def write(self, state: _TensorState) -> None:
        tensor, torch = self.target, sys.modules["torch"]
        if not self._is_on(state.view):
            tensor.data = state.view
        once = tuple(slice(None) if stride else slice(1) for stride in state.view.stride())  # if expanded
        with torch.inference_mode(tensor.is_inference()):
            state.view[once].copy_(state.elements[once])
        tensor.requires_grad_(state.requires_grad)
        if tensor.grad is not state.grad:
            tensor.grad = state.grad
        if _version(tensor) != state.version:
            try:
                torch._C._autograd._unsafe_set_version_counter((tensor,), (state.version,))
            except TypeError:  # older releases take one tensor
                torch._C._autograd._unsafe_set_version_counter(tensor, state.version)

    def _is_on(self, view: Any) -> bool:
        now = self.target
        same_type = (now.dtype, now.shape, now.stride()) == (view.dtype, view.shape, view.stride())
        return bool(same_type and now.data_ptr() == view.data_ptr())


@cache
def _in_place_names() -> list[str]:
    return [name for name in dir(sys.modules["torch"].Tensor) if name.endswith("_") and name[0] != "_"]


@cache
def _may_work_in_place() -> dict[str, int]:
    """The functions that take ``inplace``, with its position. Layers such as ``nn.ReLU`` call them."""
    functions = vars(sys.modules["torch.nn.functional"]).items()
    found = (
        (name, [*inspect.signature(each).parameters]) for name, each in functions if inspect.isfunction(each)
    )
    return {name: parameters.index("inplace") for name, parameters in found if "inplace" in parameters}


def _only_on_new_graphs(
    stop: Callable[[str], None], first_node: int, position: int, original: Method
) -> Method:
    def call(*args: Any, **kwargs: Any) -> Any:
        tensor = args[0] if args else kwargs.get("input")
        if kwargs.get("inplace") or any(args[position : position + 1]):
            owners = (tensor, getattr(tensor, "_base", None))
            nodes = filter(None, (getattr(each, "grad_fn", None) for each in owners))
            if any(node._sequence_nr() < first_node for node in nodes):
                stop("it changes in place a tensor that carries an earlier autograd graph")
        return original(*args, **kwargs)

    return call


def _tensor(value: Any, visit: Visitor) -> None:
    if value.grad_fn is not None:
        if visit.mentions("backward"):
            visit.block("a tensor whose autograd graph leads to gradients that cannot be saved")
        slot = Watched if visit.edits_in_place() or any(map(visit.mentions, _in_place_names())) else Guarded
        visit.save(slot(value, _version, "a tensor that carries an autograd graph"))
    elif str(value.layout) != "torch.strided" or value.is_quantized or value.is_meta:
        visit.block("a sparse, quantised or meta tensor")
    else:
        visit.save(_Tensor(value))
        visit.follow([value.grad])


def _generator(value: Any, visit: Visitor) -> None:
    def put(generator: Any, state: bytes) -> None:
        generator.set_state(generator.get_state().new_tensor(list(state)))

    visit.save(Setting(value, lambda generator: bytes(generator.get_state().tolist()), put))


class _CudaStreams(Slot):
    """The devices' global generators. Until CUDA starts, a seed is only a call that waits for it."""

    __slots__ = ()
    is_data = False

    def read(self) -> tuple[list[Any], list[Any]]:
        cuda = self.target
        states = [generator.get_state() for generator in cuda.default_generators]
        return states, [] if states else [
            call for call, _ in filter(None, cuda._lazy_seed_tracker.get_calls())
        ]

    def holds(self, state: tuple[list[Any], list[Any]]) -> bool:
        states = self.read()[0]
        return len(states) == len(state[0]) and all(map(sys.modules["torch"].equal, states, state[0]))

    def write(self, state: tuple[list[Any], list[Any]]) -> None:
        for index, generator in enumerate(self.target.default_generators):
            generator.set_state(state[0][index]) if state[0] else generator.set_offset(0)
        for seed in state[1] if self.target.default_generators else ():
            seed()


def _flag(name: str, *key: str) -> tuple[Callable[[Any], Any], Callable[[Any, Any], object]]:
    getter, setter = (f"_{verb}_{name}_{verb}ter" if key else f"_{verb}_{name}" for verb in ("get", "set"))
    return (
        lambda torch: getattr(torch._C, getter)(*key),
        lambda torch, old: getattr(torch._C, setter)(*key, old),
    )


def _by_name(getter: str, setter: str) -> tuple[Callable[[Any], Any], Callable[[Any, Any], object]]:
    return lambda torch: getattr(torch, getter)(), lambda torch, old: getattr(torch, setter)(old)


# In this order, because the precision of matrix products also sets some of those after it.
_SETTINGS = (
    *(_by_name(f"get_{name}", f"set_{name}") for name in ("default_dtype", "num_threads")),
    _by_name("is_grad_enabled", "set_grad_enabled"),
    _by_name("is_anomaly_enabled", "set_anomaly_enabled"),
    _by_name("is_warn_always_enabled", "set_warn_always"),
    _by_name("get_deterministic_debug_mode", "set_deterministic_debug_mode"),
    *map(
        _flag,
        ("cudnn_benchmark", "cudnn_deterministic", "cudnn_enabled", "mkldnn_deterministic", "mkldnn_enabled"),
    ),
    *map(_flag, ("qengine", "float32_matmul_precision", "cudnn_allow_tf32", "cublas_allow_tf32")),
    *(
        _flag("fp32_precision", *key.split("."))
        for key in (
            "generic.all",
            "cuda.all",
            "cuda.matmul",
            "cuda.conv",
            "cuda.rnn",
            "mkldnn.all",
            "mkldnn.matmul",
        )
    ),
)


def _get_settings(torch: Any) -> list[Any]:
    return [_setting(get, torch) for get, _ in _SETTINGS]


def _setting(get: Callable[[Any], Any], torch: Any) -> Any:
    try:
        return get(torch)
    except (AttributeError, RuntimeError):  # another release's, or one that a newer setting has overruled
        return None


def _set_settings(torch: Any, saved: list[Any]) -> None:
    for (get, put), old in zip(_SETTINGS, saved, strict=True):
        if old is not None and _setting(get, torch) != old:
            put(torch, old)


def _freeze_module(value: Any, freezer: Freezer) -> Any:
    """With its layers, parameters and buffers under the names that the user reaches them by."""
    fields = freezer.attributes(value)
    for group in ("_parameters", "_buffers", "_modules"):
        fields |= fields.pop(group, {})
    return freezer.parts(type(value).__name__, **fields)


def _freeze_tensor(value: Any, freezer: Freezer) -> Any:
    if value.is_meta:
        return Unknown("meta tensor")
    if value.is_leaf and value.grad is not None:
        return freezer.parts("tensor with a gradient", data=value.detach(), grad=value.grad)
    if value.device.type != "cpu":
        freezer.reading(value.numel() * value.element_size())
    dense = value.detach().cpu().to_dense().resolve_conj().resolve_neg()
    if str(value.dtype) == "torch.bfloat16":
        return Grid(dense.float().numpy(), "bfloat16")
    return grid(dense.numpy().copy(), freezer)


def _access(tensor: Any) -> Access | None:
    if not tensor.numel() or "bfloat" in str(tensor.dtype):
        return None
    return Access(
        lambda: tensor.detach().cpu().numpy().reshape(-1),
        lambda new: tensor.data.copy_(sys.modules["torch"].from_numpy(new.reshape(tensor.shape))),
        0 if tensor.device.type == "cpu" else tensor.numel() * tensor.element_size(),
    )


class _Usage(NamedTuple):
    current: int = 0
    peak: int = 0
    allocated: int = 0
    """In all, whether or not it has been freed."""


def _pool_usage() -> dict[int, _Usage]:
    cuda: Any = sys.modules.get("torch.cuda")
    # It is half made when a library that it imports starts the collector.
    if not hasattr(cuda, "is_initialized") or not cuda.is_initialized():
        return {}
    statistics = map(cuda.memory_stats, range(cuda.device_count()))
    return {
        device: _Usage(*(found.get(f"allocated_bytes.all.{field}", 0) for field in _Usage._fields))
        for device, found in enumerate(statistics)
    }


def _pool_peak(start: dict[int, _Usage]) -> int | str:
    """The statistics are the user's, so their high-water mark is never reset, and may hide a run's peak."""
    total = 0
    for device, after in _pool_usage().items():
        before = start.get(device, _Usage())
        if after.allocated == before.allocated:
            continue
        if after.peak == before.peak > before.current:
            return _HIDDEN_PEAK
        total += max(0, after.peak - before.current)
    return total


@cache
def _has_mimalloc(package_file: str) -> bool:
    """Some builds take their tensors from one that they link in, and offer no way to empty."""
    return any(b"mimalloc" in each.read_bytes() for each in Path(package_file).parent.glob("lib/libc10.so"))


def _tensor_size(tensor: Any) -> Size:
    if tensor.is_sparse:
        return Size(parts=[tensor._indices(), tensor._values()])
    return Size(parts=[tensor.untyped_storage(), tensor.grad if tensor.is_leaf else None])


def _storage_size(storage: Any) -> Size:
    if storage.device.type == "meta":
        return Size()
    return Size(storage.nbytes()) if storage.device.type == "cpu" else Size(device_bytes=storage.nbytes())


def _outline(tensor: Any, _: object) -> Outline:
    """Only of plain tensors on the CPU: a subclass may answer with its own code."""
    if type(tensor) is not sys.modules["torch"].Tensor or not tensor.is_cpu:
        return Outline("other")
    return Outline("array", "torch", tuple(tensor.shape), tensor.nbytes, "numbers")


class PyTorch(Adapter):
    dependencies = ("mpmath", "networkx", "sympy", "tqdm", "typing_extensions")
    companions = ("functorch", "torchgen")
    rules = {
        "torch.Tensor": _tensor,
        "torch.Generator": _generator,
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
    sizes = {"torch.Tensor": _tensor_size, "torch.UntypedStorage": _storage_size}
    outlines = {"torch.Tensor": _outline}
    roles = roles(join="cat concat concatenate hstack vstack", copy="clone")
    remedies = {
        "element loop": "compute on the whole tensor, with torch.where for the branches",
        "growth": "collect the pieces in a list, and call torch.cat once after the loop",
    }
    converters = {"torch.Tensor": _freeze_tensor, "torch.Module": _freeze_module}
    random_generators = ("torch.Generator",)
    buffers = {"torch.Tensor": _access}
    allocators = ("empty", "empty_like")

    def random_streams(self, attributes: Set[str]) -> Iterator[object]:
        yield getattr(self.library, "default_generator", None)
        cuda = sys.modules.get("torch.cuda")
        yield from (getattr(cuda, "_lazy_seed_tracker", None), _CudaStreams(cuda))

    def settings(self) -> Iterator[object]:
        yield Setting(self.library, _get_settings, _set_settings)
        yield getattr(sys.modules.get("torch._tensor_str"), "PRINT_OPTS", None)
        for module in filter(
            None, map(sys.modules.get, ("torch.nn.modules.module", "torch.optim.optimizer"))
        ):
            yield from (
                hooks for name, hooks in vars(module).items() if name.lstrip("_").startswith("global_")
            )

    def make_guard(self, stop: Callable[[str], None]) -> Callable[[ExitStack], None]:
        functional = sys.modules.get("torch.nn.functional")
        if functional is None:
            return super().make_guard(stop)
        first_node = self.library._C._autograd._get_sequence_nr()

        def install(undo: ExitStack) -> None:
            for name, position in _may_work_in_place().items():
                shadow(undo, functional, name, partial(_only_on_new_graphs, stop, first_node, position))

        return install

    def watch_compiling(self, undo: ExitStack) -> Callable[[], float] | None:
        """``torch.compile`` imports its compiler at its first call. Resetting that clears its own totals."""
        handler = getattr(sys.modules.get("torch._dynamo.callback"), "CompilationCallbackHandler", None)
        if handler is None:
            return None
        spans: list[float] = []

        def timing(original: Method) -> Method:
            @contextmanager
            def install_callbacks(*args: Any, **kwargs: Any) -> Iterator[Any]:
                began, inner = perf_counter(), len(spans)
                try:
                    with original(*args, **kwargs) as entered:
                        yield entered
                finally:
                    spans[inner:] = [perf_counter() - began]

            return install_callbacks

        override(undo, handler, "install_callbacks", timing)
        return lambda: sum(spans)

    def allocator(self) -> Allocator | None:
        return Allocator(lambda: False) if _has_mimalloc(self.library.__file__) else None

    def watch_pool(self, undo: ExitStack) -> Callable[[], int | str]:
        return partial(_pool_peak, _pool_usage())

    def fill(self, array: Any, number: int) -> None:
        cuda = self.library.cuda
        if array.is_cuda and cuda.is_current_stream_capturing():
            return  # the fill would become part of a CUDA graph, and be timed with it
        array.data.fill_(number)
        if array.is_cuda:  # or it might land on top of what a kernel on another stream has written
            cuda.current_stream(array.device).synchronize()
