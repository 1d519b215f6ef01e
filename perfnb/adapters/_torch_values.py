"""Reading and writing the numbers in PyTorch's tensors, whether or not NumPy has their type."""

import sys
from collections.abc import Callable
from typing import Any

from perfnb.state.buffers import Access
from perfnb.state.freezer import Freezer, grid
from perfnb.state.narrow_floats import NARROW_FLOATS, widened_access
from perfnb.state.nodes import Grid, Unknown
from perfnb.state.outline import Outline
from perfnb.state.sizes import Size

_NUMPY_TYPES = frozenset(
    (
        *("bool", "float16", "float32", "float64", "complex64", "complex128"),
        *(f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)),
    )
)


def _name(dtype: Any) -> str:
    return str(dtype).removeprefix("torch.")


def is_numpy_type(dtype: Any) -> bool:
    return _name(dtype) in _NUMPY_TYPES


def raw(tensor: Any) -> Any:
    """The same memory as integers."""
    return tensor.view(getattr(sys.modules["torch"], f"int{8 * tensor.element_size()}"))


def _numbers(tensor: Any) -> Any:
    """A tensor as a NumPy array, which may be a view. Packed types, such as pairs of float4, come as bits."""
    name = _name(tensor.dtype)
    if name not in (*_NUMPY_TYPES, *NARROW_FLOATS, "complex32"):
        return raw(tensor.detach()).cpu().numpy()
    dense = tensor.detach().cpu().to_dense().resolve_conj().resolve_neg()
    return (
        dense if name in _NUMPY_TYPES else dense.cfloat() if dense.is_complex() else dense.float()
    ).numpy()


def freeze_module(value: Any, freezer: Freezer) -> Any:
    """Freeze a module, with its layers, parameters and buffers under the names that the user knows."""
    fields = freezer.attributes(value)
    for group in ("_parameters", "_buffers", "_modules"):
        fields |= fields.pop(group, {})
    return freezer.parts(type(value).__name__, **fields)


def freeze_tensor(value: Any, freezer: Freezer) -> Any:
    if value.is_meta:
        return Unknown("meta tensor")
    if value.is_leaf and value.grad is not None:
        return freezer.parts("tensor with a gradient", data=value.detach(), grad=value.grad)
    if value.device.type != "cpu":
        freezer.reading(value.numel() * value.element_size())
    numbers = _numbers(value.dequantize() if value.is_quantized else value)
    if (name := _name(value.dtype)) in NARROW_FLOATS or name == "complex32":
        return Grid(numbers, name)
    return grid(numbers.copy(), freezer)


def access(tensor: Any) -> Access | None:
    if not tensor.numel():
        return None
    name = _name(tensor.dtype)
    target = tensor.data if name in _NUMPY_TYPES or name in NARROW_FLOATS else raw(tensor.data)

    def put(new: Any) -> None:
        target.copy_(sys.modules["torch"].from_numpy(new.reshape(target.shape)))
        _wait_for(target)

    plain = Access(lambda: _numbers(target).reshape(-1), put, 0 if tensor.is_cpu else tensor.nbytes)
    return widened_access(plain, name) if name in NARROW_FLOATS else plain


def fill(tensor: Any, number: int) -> None:
    if tensor.is_cuda and sys.modules["torch"].cuda.is_current_stream_capturing():
        return  # the fill would become part of a CUDA graph, and be timed with it
    is_number = is_numpy_type(tensor.dtype) or _name(tensor.dtype) in NARROW_FLOATS
    (tensor.data if is_number else raw(tensor.data)).fill_(number)
    _wait_for(tensor)


def _wait_for(tensor: Any) -> None:
    """Wait for a tensor's device, or our write could overwrite that of a kernel on another stream."""
    back_end = getattr(sys.modules["torch"], tensor.device.type, None)
    current_stream: Callable[[Any], Any] | None = getattr(back_end, "current_stream", None)
    if current_stream and not tensor.is_cpu:
        current_stream(tensor.device).synchronize()


def tensor_size(tensor: Any) -> Size:
    if tensor.is_sparse:
        return Size(parts=[tensor._indices(), tensor._values()])
    return Size(parts=[tensor.untyped_storage(), tensor.grad if tensor.is_leaf else None])


def storage_size(storage: Any) -> Size:
    if storage.device.type == "meta":
        return Size()
    return Size(storage.nbytes()) if storage.device.type == "cpu" else Size(device_bytes=storage.nbytes())


def outline(tensor: Any, _: object) -> Outline:
    """Outline a plain tensor on the CPU. A subclass is skipped, since it may run its own code."""
    if type(tensor) is not sys.modules["torch"].Tensor or not tensor.is_cpu:
        return Outline("other")
    return Outline("array", "torch", tuple(tensor.shape), tensor.nbytes, "numbers")
