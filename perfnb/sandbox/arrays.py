"""Slots for NumPy arrays and PyTorch tensors."""

import mmap
import sys
import warnings
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from perfnb.state.slots import Slot

_CHUNK_ITEMS = 1 << 13  # larger temporaries are mapped afresh each time, which costs more than comparing


def _plain(array: NDArray[Any]) -> NDArray[Any]:
    return np.ndarray.view(array, np.ndarray)


def is_writable_map(array: NDArray[Any]) -> bool:
    """Whether writing to the array writes to a file or to another process."""
    base: Any = array
    while isinstance(base, np.ndarray | memoryview):
        base = base.obj if isinstance(base, memoryview) else base.base
    return isinstance(base, mmap.mmap) and array.flags.writeable


def same_bits(now: NDArray[Any], then: NDArray[Any]) -> bool:
    """Exact equality, in which NaN equals NaN and -0.0 differs from 0.0. Works in small pieces."""
    if now.size == 0 or now.itemsize == 0:
        return True
    if now.dtype.kind == "T":  # variable-width strings, whose bytes are offsets
        return bool(((now == then) | (now != now) & (then != then)).all())
    if now.flags.f_contiguous:
        now, then = now.T, then.T
    if now.flags.c_contiguous and then.flags.c_contiguous:
        now, then = now.reshape(-1), then.reshape(-1)
    step = max(1, _CHUNK_ITEMS * len(now) // now.size)
    return all(now[i : i + step].tobytes() == then[i : i + step].tobytes() for i in range(0, len(now), step))


class Array(Slot):
    """An array's shape, type, write flag and elements. A read-only array's elements are not copied."""

    __slots__ = ("_copied",)

    def __init__(self, target: NDArray[Any]) -> None:
        super().__init__(target)
        self._copied = target.flags.writeable  # decided once: the code may fill it and then lock it

    @property
    def nbytes(self) -> int:
        return int(self.target.nbytes) if self._copied else 0

    def _form(self) -> tuple[Any, ...]:
        array = _plain(self.target)
        return array.shape, array.dtype, array.flags.writeable, array.nbytes

    def read(self) -> tuple[tuple[Any, ...], NDArray[Any] | None]:
        return self._form(), _plain(self.target).copy(order="K") if self._copied else None

    def holds(self, state: Any) -> bool:
        form, elements = state
        return self._form() == form and (elements is None or same_bits(_plain(self.target), elements))

    def obstacle(self, state: Any) -> str | None:
        if state[0][-1] != self.target.nbytes:
            return "the size of an array"
        return None if self._copied else "an array that was read-only"

    def write(self, state: Any) -> None:
        (shape, dtype, writeable, _), elements = state
        array = self.target
        if array.shape != shape or array.dtype != dtype:
            with warnings.catch_warnings(action="ignore"):  # the user's own code set these first
                vars(np.ndarray)["shape"].__set__(array, (-1,))
                vars(np.ndarray)["dtype"].__set__(array, dtype)
                vars(np.ndarray)["shape"].__set__(array, shape)
        if not array.flags.writeable:
            array.flags.writeable = True
        np.copyto(_plain(array), elements)
        if not writeable:
            array.flags.writeable = False


class _TensorState(NamedTuple):
    view: Any
    elements: Any
    grad: Any
    requires_grad: bool
    version: int | None
    """Autograd's count of in-place changes. A graph that the first run built refuses any other."""


def tensor_version(tensor: Any) -> int | None:
    return None if tensor.is_inference() else int(tensor._version)


class Tensor(Slot):
    __slots__ = ()

    @property
    def nbytes(self) -> int:
        return int(self.target.numel() * self.target.element_size())

    def read(self) -> _TensorState:
        tensor = self.target
        return _TensorState(
            tensor.data, tensor.data.clone(), tensor.grad, tensor.requires_grad, tensor_version(tensor)
        )

    def holds(self, state: _TensorState) -> bool:
        tensor, now, then = self.target, self.target.data, state.elements
        if tensor.grad is not state.grad or (tensor.requires_grad, tensor_version(tensor)) != state[-2:]:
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
        if tensor_version(tensor) != state.version:
            try:
                torch._C._autograd._unsafe_set_version_counter((tensor,), (state.version,))
            except TypeError:  # older releases take one tensor
                torch._C._autograd._unsafe_set_version_counter(tensor, state.version)

    def _is_on(self, view: Any) -> bool:
        now = self.target
        same_type = (now.dtype, now.shape, now.stride()) == (view.dtype, view.shape, view.stride())
        return bool(same_type and now.data_ptr() == view.data_ptr())
