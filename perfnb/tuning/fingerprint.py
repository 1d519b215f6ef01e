"""The cache's key: all that perfnb can see of what decides which configuration is fastest."""

from __future__ import annotations

import hashlib
import re
import sys
from array import array
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from datetime import date, timedelta
from decimal import Decimal
from enum import Enum
from fractions import Fraction
from pathlib import Path, PurePath
from types import CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np

from perfnb import adapters
from perfnb.collect.gpu.cuda.driver import CudaError, load_driver
from perfnb.collect.host import describe_machine
from perfnb.model.version import __version__
from perfnb.sandbox.origin import is_users_class, is_users_namespace
from perfnb.sandbox.walk import Walk
from perfnb.sandbox.workload import underlying
from perfnb.state.layout import readable
from perfnb.state.slots import Binding, Fields
from perfnb.tuning.job import Job
from perfnb.tuning.space import label_of

_PLAIN = (str, bytes, int, float, complex, bool, type(None))
_SETTINGS = (range, slice, Enum, PurePath, np.dtype, Decimal, Fraction, date, timedelta)
_SIZED = (set, frozenset, bytearray, deque, array)
_LAYOUT = ("shape", "dtype", "dtypes", "strides")
_ADDRESS = re.compile(r"0x[0-9a-fA-F]+")
_MAX_ITEMS = 64
"""A longer container is data, of which only the length and the type count."""


def search_key(job: Job, walk: Walk, *, on_gpu: bool) -> str:
    options, settings, machine = job.options, job.settings, describe_machine()
    workloads = (job.subject.timed, job.subject.setup, job.oracle and job.oracle.timed)
    validator = job.validator and underlying(job.validator.function)
    parts = (
        [_code(code) for workload in workloads if workload for code in workload.codes],
        sorted({_function(each) for each in walk.reached() if _is_users_function(each)}),
        isinstance(validator, FunctionType) and _function(validator, closure=True),
        [
            (
                name,
                values if isinstance(values, range) else [(label_of(each), _value(each)) for each in values],
            )
            for name, values in job.space.axes.items()
        ],
        [each.position for each in job.configurations],
        (job.configurations[0].labels, job.reference_given),
        sorted(set(_inputs(walk, job))),
        (options.rtol, options.atol, options.compare, options.no_compare, options.margin, options.flush_l2),
        (settings.strict, settings.warmups, settings.samples, settings.read_limit_bytes),
        (machine.cpu, machine.cores, machine.architecture, machine.interpreter, machine.environment),
        _versions(walk),
        list(_devices()) if on_gpu else [],
        *sorted(options.ignore),
        *filter(None, [settings.trial_timeout]),
    )
    return hashlib.sha256(ascii(parts).encode()).hexdigest()


def _is_users_function(value: object) -> bool:
    return isinstance(value, FunctionType) and is_users_namespace(value.__globals__)


def _code(code: CodeType) -> str:
    """What it does, whatever its comments, lines and file."""
    constants = [_code(item) if isinstance(item, CodeType) else _constant(item) for item in code.co_consts]
    return ascii((code.co_code, code.co_names, code.co_varnames, code.co_freevars, constants))


def _constant(item: object) -> str:
    if type(item) is int:
        return hex(item)  # repr refuses a very long one
    return ascii(sorted(map(ascii, item)) if isinstance(item, frozenset) else item)


def _function(function: FunctionType, *, closure: bool = False) -> str:
    held = [function.__defaults__, function.__kwdefaults__]
    for cell in (function.__closure__ or ()) if closure else ():
        with suppress(ValueError):  # an empty cell
            held.append(cell.cell_contents)
    return function.__qualname__ + _code(function.__code__) + _value(held)


def _inputs(walk: Walk, job: Job) -> Iterator[str]:
    for slot, root in zip(walk.slots, walk.roots, strict=True):
        if isinstance(slot, Binding):
            if slot.is_input and slot.name not in job.space.axes:
                # What the code itself rebinds, such as a running total, differs at each visit.
                yield f"{slot.name}={_value(slot.read(), by_value=not slot.is_stored)}"
        elif root.public:
            for each in slot.members():
                yield f"{root.label}:{_value(each.read() if isinstance(each, Fields) else each.target)}"
    function: Any = job.subject.timed.rerun.call
    yield _value([getattr(function, "args", None), getattr(function, "keywords", None)])


def _value(value: Any, depth: int = 3, *, by_value: bool = True) -> str:
    """Sizes and kernel sources count by their value, and data by its shape and type."""
    kind = type(value)
    if kind in _PLAIN:
        return _constant(value) if by_value or kind is str else kind.__name__
    if isinstance(value, dict | list | tuple):
        if len(value) > _MAX_ITEMS or not depth:
            first = next(iter(value), None)
            return f"{kind.__name__}[{len(value)} of {_value(first, 0, by_value=False) if depth else ''}]"
        items = (part for pair in dict.items(value) for part in pair) if isinstance(value, dict) else value
        return f"{kind.__name__}[{','.join(_value(item, depth - 1, by_value=by_value) for item in items)}]"
    if isinstance(value, type | FunctionType | ModuleType):
        return str(label_of(value))
    if isinstance(value, _SETTINGS):
        return ascii(value)
    if isinstance(value, _SIZED):
        return f"{kind.__name__}[{len(value)}]"
    traits = (_function(each) if isinstance(each, FunctionType) else str(each) for each in _traits(value))
    return f"{kind.__qualname__}({','.join(_ADDRESS.sub('', trait) for trait in traits)})"


def _traits(value: Any) -> Iterator[object]:
    kind = type(value)
    if not is_users_class(kind):
        yield from readable(value, _LAYOUT)
        if adapter := adapters.owner(kind):
            yield from adapter.traits(value)


def _versions(walk: Walk) -> dict[str, str]:
    """Of the libraries that the code reaches. Whatever else has been imported is beside the point."""
    modules = {
        *walk.libraries,
        *(
            str(type(slot.target).__module__)
            for slot, root in zip(walk.slots, walk.roots, strict=True)
            if root.public
        ),
    }
    names = sorted({module.partition(".")[0] for module in modules} - sys.stdlib_module_names)
    found = {name: getattr(sys.modules.get(name), "__version__", None) for name in names}
    return {"perfnb": __version__} | {name: str(version) for name, version in found.items() if version}


def _devices() -> Iterator[object]:
    for adapter in adapters.loaded():
        yield from adapter.describe_devices()
    if not isinstance(driver := load_driver(), str):
        with suppress(CudaError):
            yield from [driver.describe(context.device) for context in driver.contexts()]
        with suppress(OSError):
            yield Path("/proc/driver/nvidia/version").read_bytes()
