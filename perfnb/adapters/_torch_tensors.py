"""Saving PyTorch's tensors, and keeping a rerun from changing an autograd graph."""

import inspect
import sys
from collections.abc import Callable
from contextlib import ExitStack
from functools import cache, partial
from typing import Any, NamedTuple

from perfnb.adapters._torch_devices import raising_memory_error
from perfnb.adapters._torch_values import is_numpy_type, raw
from perfnb.state.patching import Method, shadow
from perfnb.state.slots import Guarded, Slot, Watched
from perfnb.state.visitor import Visitor


class _TensorState(NamedTuple):
    view: Any
    elements: Any
    grad: Any
    requires_grad: bool
    version: int | None
    """Autograd's count of in-place changes. A graph that the first run built refuses any other."""


def _version(tensor: Any) -> int | None:
    return None if tensor.is_inference() else int(tensor._version)


def _elements(tensor: Any) -> Any:
    """A tensor's elements in a form that can be copied and compared, which some newer types cannot be."""
    return tensor if is_numpy_type(tensor.dtype) else raw(tensor)


class _Tensor(Slot):
    __slots__ = ()

    @property
    def nbytes(self) -> int:
        return int(self.target.nbytes) if self.target.is_cpu else 0

    @property
    def device_bytes(self) -> int:
        return 0 if self.target.is_cpu else int(self.target.nbytes)

    def read(self) -> _TensorState:
        tensor = self.target
        with raising_memory_error():
            elements = _elements(tensor.data).clone()
        return _TensorState(tensor.data, elements, tensor.grad, tensor.requires_grad, _version(tensor))

    def holds(self, state: _TensorState) -> bool:
        tensor, now, then = self.target, _elements(self.target.data), state.elements
        if tensor.grad is not state.grad or (tensor.requires_grad, _version(tensor)) != state[-2:]:
            return False
        with raising_memory_error():
            return self._is_on(state.view) and bool(((now == then) | (now != now) & (then != then)).all())

    def obstacle(self, state: _TensorState) -> str | None:
        return None if self.target.grad_fn is None else "a tensor, by tying it to an autograd graph,"

    def write(self, state: _TensorState) -> None:
        tensor, torch = self.target, sys.modules["torch"]
        if not self._is_on(state.view):
            tensor.data = state.view
        once = tuple(slice(None) if stride else slice(1) for stride in state.view.stride())  # if expanded
        with torch.inference_mode(tensor.is_inference()):
            _elements(state.view)[once].copy_(state.elements[once])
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


def save_tensor(value: Any, visit: Visitor) -> None:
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


def graph_guard(stop: Callable[[str], None]) -> Callable[[ExitStack], None]:
    """Stops a run before a layer works in place on a tensor whose graph is older than this call."""
    first_node = sys.modules["torch"]._C._autograd._get_sequence_nr()

    def install(undo: ExitStack) -> None:
        for name, position in _may_work_in_place().items():
            wrap = partial(_only_on_new_graphs, stop, first_node, position)
            shadow(undo, sys.modules["torch.nn.functional"], name, wrap)

    return install
