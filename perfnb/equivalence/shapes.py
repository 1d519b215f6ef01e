"""Freezing a result into a plain tree that later changes to the notebook cannot touch."""

from __future__ import annotations

import array
import collections
import inspect
import io
import weakref
import zlib
from collections.abc import Callable, Generator, Iterable, Mapping, Set
from contextlib import suppress
from dataclasses import replace
from types import CodeType, FunctionType, ModuleType
from typing import Any

from perfnb import adapters
from perfnb.equivalence.own_equality import equality_reads, has_own_equality
from perfnb.sandbox.origin import is_users_class, is_users_namespace
from perfnb.state.layout import ATOMS, class_keys, entry_for, instance_dict, member_slots, native_base
from perfnb.state.nodes import Cycle, Grid, Items, Keyed, Unknown

_Conversion = Generator[Any, Any, Any]
"""Yields each part that it needs frozen, is sent the part's node, and returns its own."""
_CONTAINERS = (list, tuple, dict, set, frozenset, collections.deque)


def is_result(value: object) -> bool:
    """Whether a value can be a result. Files, modules, functions, classes and a GPU's handles never are."""
    if isinstance(value, io.IOBase | ModuleType | type) or inspect.isroutine(value):
        return False
    return entry_for(type(value), adapters.merged(lambda adapter: adapter.is_result)) is not False


def is_random_generator(value: object) -> bool:
    known = {key for adapter in adapters.loaded() for key in adapter.random_generators}
    return not known.union(["random.Random"]).isdisjoint(class_keys(type(value)))


def freeze(value: Any, reading: Callable[[int], None] = lambda size: None) -> Any:
    """Freeze a value into nodes.

    ``reading`` is told the size of each array before it is read from a device.
    """
    return _Freezer(reading).freeze(value)


def _extends_array(cls: type) -> bool:
    """Whether it is another library's kind of NumPy array, whose attributes may hold a unit or the like."""
    return not cls.__module__.startswith("numpy") and "numpy.ndarray" in class_keys(cls)


def _function(function: FunctionType) -> Keyed:
    """Other code may do the same, so it leaves the result open, as a private attribute does."""
    held = [*(function.__defaults__ or ())]
    for cell in function.__closure__ or ():
        with suppress(ValueError):  # it is empty
            held.append(cell.cell_contents)
    text = repr(
        [_instructions(function.__code__), [each for each in held if type(each) in (int, float, str)]]
    )
    parts = {"code": zlib.crc32(text.encode())}
    return Keyed(
        f"function {function.__qualname__}", parts, ".{}", is_object=True, equality_reads=frozenset()
    )


def _instructions(code: CodeType) -> list[Any]:
    constants = [
        _instructions(each)
        if type(each) is CodeType
        else sorted(map(repr, each))
        if type(each) is frozenset
        else each
        for each in code.co_consts
    ]
    return [code.co_code, code.co_names, constants]


class _Freezer:
    def __init__(self, reading: Callable[[int], None]) -> None:
        self.reading = reading
        self._path: dict[int, int] = {}
        self._done: dict[int, tuple[Any, Any]] = {}
        self._anchors: dict[int, int] = {}
        self._reads: dict[type, frozenset[str] | None] = {}
        self._converters = adapters.merged(lambda adapter: adapter.converters)
        self._bookkeeping = adapters.merged(lambda adapter: adapter.bookkeeping)

    def freeze(self, value: Any) -> Any:
        return self._finish(self._each([value]))[0] if type(value) is not object else Unknown("object")

    def all(self, values: Any) -> list[Any]:
        nodes: list[Any] = self._finish(self._each(values))
        return nodes

    def parts(self, kind: str, original: Any = None, /, **parts: Any) -> Keyed:
        node: Keyed = self._finish(self._parts(kind, original, parts))
        return node

    def _finish(self, conversion: _Conversion) -> Any:
        """Run a conversion depth first, without recursion, since a result may nest very deeply."""
        path, done, anchors = self._path, self._done, self._anchors
        stack: list[tuple[Any, _Conversion]] = []
        node: Any = None
        while True:
            try:
                value = conversion.send(node)
            except StopIteration as finished:
                node = finished.value
                if not stack:
                    return node
                value, conversion = stack.pop()
                done[id(value)] = value, node
                if id(value) in anchors and isinstance(node, Items | Keyed) and not node.anchor:
                    node.anchor = anchors[id(value)]
                del path[id(value)]
                continue
            if (key := id(value)) in path:
                node = Cycle(len(path) - path[key], anchors.setdefault(key, len(anchors) + 1))
            elif key in done:
                node = done[key][1]
            else:
                path[key] = len(path)
                stack.append((value, conversion))
                conversion, node = self._convert(value), None

    def _each(self, values: Iterable[Any]) -> _Conversion:
        items = list(values)
        for at, item in enumerate(items) if not ATOMS.issuperset(map(type, items)) else ():
            if type(item) not in ATOMS:
                items[at] = yield item
            elif type(item) is object:
                items[at] = Unknown("object")
        return items

    def _parts(self, kind: str, original: Any, parts: dict[str, Any]) -> _Conversion:
        frozen = yield from self._each(parts.values())
        node = Keyed(kind, dict(zip(parts, frozen, strict=True)), ".{}", original)
        if original is not None:
            if (cls := type(original)) not in self._reads:
                self._reads[cls] = equality_reads(cls)
            node.is_object, node.equality_reads = True, self._reads[cls]
        return node

    def attributes(self, value: Any) -> dict[str, Any]:
        cls, fields = type(value), dict(instance_dict(value) or {})
        for descriptor in member_slots(cls):
            with suppress(AttributeError):
                fields[descriptor.__name__] = descriptor.__get__(value)
        ignored = {"_cache"}.union(*(self._bookkeeping.get(key, ()) for key in class_keys(cls)))
        return {
            str(name): item
            for name, item in fields.items()
            if name not in ignored and type(getattr(cls, name, None)).__name__ != "cached_property"
        }

    def _convert(self, value: Any) -> _Conversion:
        convert = entry_for(type(value), self._converters)
        if convert and (converted := convert(value, self)) is not None:
            is_extended = type(converted) is Grid and _extends_array(type(value))
            return (yield from self._beside(value, converted, self.attributes(value) if is_extended else {}))
        node = yield from self._plain(value)
        cls = type(value)
        if cls in _CONTAINERS or not issubclass(cls, _CONTAINERS) or not is_users_class(cls):
            return node
        fields = {} if instance_dict(value) is value else self.attributes(value)
        return (yield from self._beside(value, node, {k: v for k, v in fields.items() if k[:1] != "_"}))

    def _beside(self, value: Any, contents: Any, added: dict[str, Any]) -> _Conversion:
        """A container's frozen contents, with the attributes that its subclass has ``added``."""
        if not added:
            return contents
        node = yield from self._parts(type(value).__name__, None, added)
        return replace(node, parts={"": contents} | node.parts)

    def _plain(self, value: Any) -> _Conversion:
        for base in (list, tuple, collections.deque):
            if isinstance(value, base):
                items = yield from self._each(value)
                return Items(base.__name__, items, tuple(getattr(type(value), "_fields", ())))
        if isinstance(value, Mapping):
            parts = dict(zip(value, (yield from self._each(value.values())), strict=True))
            original = value if has_own_equality(type(value)) else None
            return Keyed("dict", parts, original=original, ordered=isinstance(value, collections.OrderedDict))
        if isinstance(value, Set):
            return frozenset(value)
        if isinstance(value, weakref.ref):  # its own == would go by the target's identity
            return (yield from self._parts("weak reference", None, {"target": value()}))
        if isinstance(value, bytearray | memoryview):
            return bytes(value)
        if isinstance(value, array.array | collections.abc.ValuesView):
            return Items("list", self.all(value))
        if isinstance(value, io.BytesIO | io.StringIO) and not value.closed:
            return value.getvalue()
        if type(value) is FunctionType and is_users_namespace(value.__globals__):
            return _function(value)
        if not is_result(value):  # each variant defines its own copy of a function
            return f"<{getattr(value, '__qualname__', type(value).__name__)}>"
        return (yield from self._object(value))

    def _object(self, value: Any) -> _Conversion:
        cls: Any = type(value)
        if native_base(cls) is not object:
            if hasattr(cls, "__next__"):
                return Unknown(cls.__name__, "pass it to list()")
            if inspect.isawaitable(value):
                return Unknown(cls.__name__, "await it")
            if inspect.isasyncgen(value):
                return Unknown(cls.__name__, "collect its items with async for")
            is_value = cls.__hash__ and cls.__eq__ is not object.__eq__
            return value if is_value else (yield from self._reduced(value))
        if not {"enum.Enum", "pathlib.PurePath", "fractions.Fraction"}.isdisjoint(class_keys(cls)):
            return value
        return (yield from self._parts(cls.__name__, value, self.attributes(value)))

    def _reduced(self, value: Any) -> _Conversion:
        """Freeze a native object by what it would hand to pickle."""
        try:
            recipe = value.__reduce_ex__(4)
        except Exception:  # whatever a foreign __reduce__ raises
            return Unknown(type(value).__name__)
        if isinstance(recipe, str):
            return f"<{recipe}>"
        state = [list(x) if i > 2 and x else x for i, x in enumerate(recipe)]
        return (yield from self._parts(type(value).__name__, None, {"state": state}))
