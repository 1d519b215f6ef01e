"""matplotlib: artists and transforms, ``rcParams``, and pyplot's list of figures."""

import itertools
import sys
from collections.abc import Callable, Container, Iterator, Set
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any
from weakref import WeakSet

from perfnb.adapters import Adapter
from perfnb.state.freezer import Freezer
from perfnb.state.layout import entries
from perfnb.state.nodes import Unknown
from perfnb.state.patching import Method, shadow
from perfnb.state.slots import Attributes, Guarded, Mapping, Setting, Slot, same_objects
from perfnb.state.visitor import Visitor, attributes

_PYPLOT = "matplotlib.pyplot"
_CHOOSES_BACK_END = "it chooses matplotlib's back end"
# The first figure chooses these, and starts a back end that cannot be stopped.
_BACK_END = ("backend", "backend_fallback", "interactive")


class _Params(Slot):
    """``rcParams``, which ``rc`` and ``style.use`` change without the code naming it."""

    __slots__ = ()
    is_data = False

    def read(self) -> dict[str, Any]:
        return {name: value for name, value in dict.items(self.target) if name not in _BACK_END}

    def holds(self, state: dict[str, Any]) -> bool:
        return same_objects(self.read().values(), state.values())  # a colour may be an array

    def write(self, state: dict[str, Any]) -> None:
        dict.update(self.target, state)


class _OpenFigures(Slot):
    """Takes a silent variant's new figures off pyplot's list, so that only the last variant's are shown."""

    __slots__ = ("_set_aside",)
    is_data = False

    def __init__(self) -> None:
        super().__init__(None)
        self._set_aside: WeakSet[Any] = WeakSet()

    def read(self) -> list[Any]:
        return list(_managers().values())

    def write(self, state: list[Any]) -> None:
        self._set_aside.update(self.read())
        _managers().clear()
        # A figure that the code closed may have lost its window, so it stays closed.
        _managers().update((each.num, each) for each in state if each in self._set_aside)
        self._set_aside.difference_update(state)


def _managers() -> Any:
    helpers = sys.modules.get("matplotlib._pylab_helpers")
    return helpers.Gcf.figs if helpers else {}


def _artist(value: Any, visit: Visitor) -> None:
    if getattr(value, "figure", None) is not None:
        visit.block("a pyplot figure")
    else:
        attributes(value, visit)


def _follow_but(value: Any, visit: Visitor, skipped: str) -> None:
    visit.follow([item for name, item in vars(value).items() if name != skipped])


def _callbacks(value: Any, visit: Visitor) -> None:
    """Save a callback registry. Its counter cannot be set back, so it is replaced with a new one."""
    visit.save(Setting(value, _next_id, _set_next_id))
    _follow_but(value, visit, "_cid_gen")


def _next_id(registry: Any) -> int:
    return int(repr(registry._cid_gen).removeprefix("count(").removesuffix(")"))  # next() would use it up


def _set_next_id(registry: Any, number: int) -> None:
    registry._cid_gen = itertools.count(number)


def _transform(value: Any, visit: Visitor) -> None:
    """Save a transform, except its weak links to the transforms built on it, which come and go with them."""
    visit.save(Attributes(vars(value), type(value)))
    _follow_but(value, visit, "_parents")


def _mesh(value: Any, visit: Visitor) -> None:
    """Save a triangulation, or its native helper, in which only a copy of the mask can change."""
    if getattr(value, "_cpp_triangulation", None) is not None:
        visit.save(Guarded(value, lambda each: id(each.mask), "the mask of a triangulation"))
    attributes(value, visit)


def _freeze_artist(value: Any, freezer: Freezer) -> Unknown | None:
    return None if getattr(value, "figure", None) is None else Unknown("matplotlib figure")


@dataclass
class _Drawing:
    """What was on pyplot's figures before a run, and whether the run made another."""

    artists: list[tuple[int, int]]
    made_figure: bool = False

    def noting(self, original: Method) -> Method:
        def new_figure_manager(*args: Any, **kwargs: Any) -> Any:
            self.made_figure = True  # it may be shown and closed before the run ends
            return original(*args, **kwargs)

        return new_figure_manager


def _artist_counts() -> list[tuple[int, int]]:
    figures = [manager.canvas.figure for manager in _managers().values()]
    return [
        (id(figure), sum(len(part.get_children()) for part in (figure, *figure.axes))) for figure in figures
    ]


class Matplotlib(Adapter):
    companions = ("mpl_toolkits", "pylab")
    dependencies = (
        "PIL",
        "contourpy",
        "cycler",
        "dateutil",
        "fontTools",
        "kiwisolver",
        "packaging",
        "pyparsing",
        "six",
    )
    rules = {
        "matplotlib.Artist": _artist,
        "matplotlib.CallbackRegistry": _callbacks,
        "matplotlib.TransformNode": _transform,
        **entries("matplotlib", "Triangulation TrapezoidMapTriFinder", _mesh),
    }
    irreversible = {
        "matplotlib's back end": "interactive ioff ion register_backend switch_backend",
        "matplotlib's set-up": "addfont register_projection register_scale set_epoch set_loglevel",
        "the mask of a triangulation": "set_mask",
    }
    survives_fork = True
    file_writers = ("savefig",)
    converters = {
        "matplotlib.Artist": _freeze_artist,
        "matplotlib.AffineBase": lambda value, freezer: freezer.parts(
            "affine transform", matrix=value.get_matrix()
        ),
        "matplotlib.BboxBase": lambda value, freezer: freezer.parts("Bbox", points=value.get_points()),
    }
    bookkeeping = {
        "matplotlib.Artist": ("_callbacks", "_stale"),
        "matplotlib.CallbackRegistry": ("_cid_gen", "_func_cid_map"),
        **entries(
            "matplotlib",
            "Colorizer Normalize ScalarMappable _ScalarMappable",
            ("_id_colorizer", "_id_norm", "callbacks"),
        ),
        "matplotlib.Colormap": ("_isinit", "_lut"),
        "matplotlib.TransformNode": ("_invalid", "_inverted", "_parents"),
        "matplotlib.TrapezoidMapTriFinder": ("_cpp_trifinder",),
        "matplotlib.Triangulation": ("_cpp_triangulation", "_edges", "_neighbors", "_trifinder"),
    }

    def settings(self) -> Iterator[Slot]:
        if isinstance(params := getattr(self.library, "rcParams", None), dict):
            yield _Params(params)
        for registry, name in (("colormaps", "_cmaps"), ("color_sequences", "_color_sequences")):
            if table := getattr(getattr(self.library, registry, None), name, None):
                yield Mapping(table)

    def open_objects(self) -> Slot:
        return _OpenFigures()

    def hazards(self, used: Set[str], imported_before: Container[str]) -> Iterator[str]:
        # A new figure is noticed when it is made. A change to an open one cannot be.
        uses_pyplot = _PYPLOT in sys.modules and not used.isdisjoint((_PYPLOT, "pylab"))
        if uses_pyplot and (_PYPLOT not in imported_before or _managers()):
            yield "it uses pyplot, whose figures are global"
        if "matplotlib.use" in used:
            yield _CHOOSES_BACK_END

    def guard(self, undo: ExitStack, stop: Callable[[str], None]) -> None:
        """Stop a run that calls ``matplotlib.use``, which by name alone could be ``style.use``."""

        def stopping(original: Method) -> Method:
            def use(backend: str, **kwargs: Any) -> Any:
                if str(backend).lower() != str(dict.get(self.library.rcParams, "backend")).lower():
                    stop(_CHOOSES_BACK_END)
                return original(backend, **kwargs)

            return use

        shadow(undo, self.library, "use", stopping)

    def before_run(self, undo: ExitStack) -> _Drawing:
        drawing = _Drawing(_artist_counts())
        shadow(undo, sys.modules.get(_PYPLOT), "new_figure_manager", drawing.noting)
        return drawing

    def draws_later(self, before: _Drawing | None) -> bool:
        if not _managers() or not self.library.is_interactive():
            return False
        figures = (manager.canvas.figure for manager in _managers().values())
        earlier = before.artists if before else []
        return any(
            each.stale and count not in earlier for each, count in zip(figures, _artist_counts(), strict=True)
        )

    def effects(self, before: _Drawing | None) -> Iterator[str]:
        before = before or _Drawing([])
        if before.made_figure or _artist_counts() != before.artists:
            yield "it drew on a pyplot figure"
