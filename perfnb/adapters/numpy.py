"""NumPy: arrays, random generators, and the options for errors and printing."""

import gc
import mmap
import pickle
import sys
import warnings
from collections.abc import Callable, Iterator, Set
from contextlib import ExitStack
from dataclasses import replace
from importlib import import_module
from typing import Any

from perfnb.adapters import Adapter
from perfnb.model.reasons import MemoryKind
from perfnb.state.array_copies import checksum, lasting_copy, same_bits
from perfnb.state.freezer import Freezer, grid, plain_grid
from perfnb.state.layout import entries, instance_dict
from perfnb.state.narrow_floats import NARROW_FLOATS
from perfnb.state.nodes import Keyed
from perfnb.state.outline import Outline, array_outline, roles
from perfnb.state.patching import shadow
from perfnb.state.sizes import Size
from perfnb.state.slots import Guarded, Setting, Slot
from perfnb.state.visitor import Rule, Visitor, attributes, shared, through

_CACHED_BYTES, _CACHED_BLOCKS = 1032, 8


def _plain(array: Any) -> Any:
    np = sys.modules["numpy"]
    return np.ndarray.view(array, np.ndarray)


def _is_writable_map(array: Any) -> bool:
    """Whether writing to the array writes to a file or to another process."""
    base: Any = array
    while isinstance(base, sys.modules["numpy"].ndarray | memoryview):
        base = base.obj if isinstance(base, memoryview) else base.base
    return isinstance(base, mmap.mmap) and bool(array.flags.writeable)


class _Array(Slot):
    """An array's shape, type, write flag and elements. A read-only array's elements are not copied."""

    __slots__ = ("_copied",)

    def __init__(self, target: Any) -> None:
        super().__init__(target)
        self._copied = target.flags.writeable  # decided once: the code may fill it and then lock it

    @property
    def nbytes(self) -> int:
        return int(self.target.nbytes) if self._copied else 0

    @property
    def storage(self) -> object:
        return self.target if self.target.base is None else self.target.base

    def stand_in(self) -> Slot | None:
        if self.target.dtype.hasobject or not _plain(self.target).flags.forc:
            return None
        return Guarded(self.target, lambda array: (self._form(), checksum(_plain(array))), "a large array")

    def _form(self) -> tuple[Any, ...]:
        array = _plain(self.target)
        return array.shape, array.dtype, array.flags.writeable, array.nbytes

    def read(self) -> tuple[tuple[Any, ...], Any]:
        return self._form(), lasting_copy(_plain(self.target)) if self._copied else None

    def holds(self, state: Any) -> bool:
        form, elements = state
        return self._form() == form and (elements is None or same_bits(_plain(self.target), elements))

    def elements(self, state: Any) -> Any:
        return state[1]

    def obstacle(self, state: Any) -> str | None:
        if state[0][-1] != self.target.nbytes:
            return "the size of an array"
        return None if self._copied else "an array that was read-only"

    def write(self, state: Any) -> None:
        (shape, dtype, writeable, _), elements = state
        array, np = self.target, sys.modules["numpy"]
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


def _array(value: Any, visit: Visitor) -> None:
    if _is_writable_map(value):
        visit.block("a writable memory map", memory=MemoryKind.MAPPED)
        return
    visit.save(_Array(value))
    if visit.mentions("base"):
        visit.follow([value.base])
    if value.dtype.hasobject and value.dtype.kind != "T":
        visit.follow(value.ravel(order="K").tolist())
    if (namespace := instance_dict(value)) and "_mmap" not in namespace:
        attributes(value, visit)  # a masked array's mask, for one


def _random_state(get: Any, put: Any) -> Rule:
    """A slot for a generator's state. The state holds arrays, so it is pickled to make it comparable."""

    def rule(value: Any, visit: Visitor) -> None:
        visit.save(Setting(value, lambda g: pickle.dumps(get(g)), lambda g, s: put(g, pickle.loads(s))))
        visit.follow([getattr(value, "_seed_seq", None)], private=True)

    return rule


def _set_spawned(seeds: Any, count: int) -> None:
    sys.modules["numpy.random"].SeedSequence.__init__(seeds, **seeds.state | {"n_children_spawned": count})


def _seed_sequence(value: Any, visit: Visitor) -> None:
    visit.save(Setting(value, lambda seeds: seeds.n_children_spawned, _set_spawned))


def _freeze_array(value: Any, freezer: Freezer) -> Any:
    return grid(lasting_copy(sys.modules["numpy"].asarray(value)), freezer)


def _freeze_masked(value: Any, freezer: Freezer) -> Any:
    """Freeze a masked array. A masked element is a missing value, whatever lies under the mask."""
    numpy = sys.modules["numpy"]
    mask = numpy.ma.getmaskarray(value)
    if names := value.dtype.names:
        return Keyed("structured array", {name: _freeze_masked(value[name], freezer) for name in names})
    node = plain_grid(numpy.array(value.data, subok=False), freezer)
    return replace(node, missing=numpy.array(mask)) if mask.any() else node


def _freeze_calendar(value: Any, freezer: Freezer) -> Any:
    return freezer.parts("busdaycalendar", weekmask=value.weekmask, holidays=value.holidays)


def _size(array: Any) -> Size:
    """The memory that an array holds. For a view, that is its base."""
    plain = sys.modules["numpy"].ndarray
    if (base := plain.base.__get__(array)) is not None:
        return Size(parts=[base])
    array = plain.view(array, plain)
    return Size(array.nbytes, array.flat if array.dtype.kind == "O" else ())


def _function_outline(function: Any, _: object) -> Outline:
    return Outline("function", "numpy", name=function.__name__)


def _ufunc(value: Any, visit: Visitor) -> None:
    """One from ``frompyfunc`` calls a function, to which no attribute leads."""
    visit.follow(list(filter(callable, gc.get_referents(value))))


class NumPy(Adapter):
    rules = {
        "numpy.ndarray": _array,
        "numpy.void": through("base"),
        "numpy.Generator": through("bit_generator"),
        "numpy.BitGenerator": _random_state(lambda g: g.state, lambda g, state: setattr(g, "state", state)),
        "numpy.RandomState": _random_state(lambda g: g.get_state(legacy=False), lambda g, s: g.set_state(s)),
        "numpy.SeedSequence": _seed_sequence,
        **entries("numpy", "generic dtype _ArrayFunctionDispatcher", shared),
        "numpy.ufunc": _ufunc,
        **entries("numpy", "MaskedConstant busdaycalendar", shared),
    }
    resized_only_if_unshared = ("numpy.ndarray",)
    file_writers = ("savetxt", "savez", "tofile")
    irreversible = {
        "NumPy's global bit generator": "set_bit_generator",
        "the style of NumPy's polynomials": "set_default_printstyle",
        "the native libraries that are loaded": "load_library",
    }
    survives_fork = True
    sizes = {"numpy.ndarray": _size}
    outlines = {
        "numpy.ndarray": lambda array, _: array_outline(array),
        "numpy.generic": lambda *_: Outline("scalar", "numpy"),
        **entries("numpy", "ufunc _ArrayFunctionDispatcher", _function_outline),
    }
    roles = roles(
        join="append concatenate concat insert hstack vstack dstack column_stack union1d",
        copy="copy array flatten",
        elementwise="absolute arccos arcsin arctan arctan2 ceil cos exp floor hypot isfinite isnan log log10 "
        "log1p log2 maximum minimum power sign sin sqrt square tan tanh",
    )
    remedies = {
        "element loop": "compute on the whole array, with np.where for the branches; "
        "if each step needs the one before, compile the loop with Numba",
        "growth": "collect the pieces in a list and join them once after the loop, "
        "or fill an array of the final size",
        "list search": "test all the values at once with np.isin, or keep the items in a set",
        "copy": "use a view or np.asarray if the copy is only read, or else work in place",
        "object numbers": "convert it with astype(float) or astype(int)",
        "object strings": "store integer codes from np.unique(..., return_inverse=True), or use StringDType",
    }
    converters = {
        **entries("numpy", "ndarray generic", _freeze_array),
        "numpy.MaskedArray": _freeze_masked,
        "numpy.busdaycalendar": _freeze_calendar,
    }
    is_result = {"numpy.ufunc": False}
    random_generators = ("numpy.BitGenerator", "numpy.Generator", "numpy.RandomState")
    allocators = ("empty", "empty_like")

    def random_streams(self, attributes: Set[str]) -> Iterator[object]:
        if "random" in attributes:
            getattr(self.library, "random", None)  # or it would load in mid-run, with a state we never saw
        yield getattr(sys.modules.get("numpy.random.mtrand"), "_rand", None)

    def redirect_entropy(self, undo: ExitStack, draw: Callable[[int], int]) -> None:
        shadow(undo, import_module("numpy.random.bit_generator"), "randbits", lambda _: draw)

    def settings(self) -> Iterator[object]:
        yield Setting(self.library, lambda np: np.geterr(), lambda np, old: np.seterr(**old))
        yield Setting(self.library, lambda np: np.geterrcall(), lambda np, old: np.seterrcall(old))
        yield Setting(self.library, lambda np: np.getbufsize(), lambda np, old: np.setbufsize(old))
        yield getattr(self.library, "geterrcall", lambda: None)()  # it may be the user's code
        if hasattr(self.library, "get_printoptions"):
            yield self.library.get_printoptions().get("formatter")  # and so may these
        yield Setting(
            self.library, lambda np: np.get_printoptions(), lambda np, old: np.set_printoptions(**old)
        )

    def fill(self, array: Any, number: int) -> None:
        if array.dtype.kind in "biufc" or array.dtype.name in NARROW_FLOATS:
            array.fill(number)

    def dirty_free_blocks(self, number: int) -> None:
        """Fill the cached free blocks: NumPy keeps up to seven of each small size, and glibc of every
        sixteenth.
        """
        filled = self.library.full(_CACHED_BYTES, number, "u1")
        sizes = [*range(1, _CACHED_BYTES + 1), *range(8, _CACHED_BYTES + 1, 16)]
        blocks = [part.copy() for size in sizes for part in [filled[:size]] * _CACHED_BLOCKS]
        blocks.clear()

    def traits(self, value: Any) -> Iterator[object]:
        if type(value).__module__ == "numpy" and not hasattr(value, "__len__"):
            yield value  # a scalar
