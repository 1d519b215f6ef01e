"""Pillow: pixels and palettes, what draws on them, and the files that images load from on first use."""

import ctypes
import io
import os
import sys
import weakref
from collections.abc import Callable, Iterator
from contextlib import ExitStack, suppress
from types import ModuleType
from typing import Any, NamedTuple

from perfnb.adapters import Adapter
from perfnb.model.reasons import Kind, Reason
from perfnb.state.allocator import Allocator
from perfnb.state.freezer import Freezer, grid
from perfnb.state.layout import entries
from perfnb.state.nodes import Unknown
from perfnb.state.patching import Method, override
from perfnb.state.sizes import Size
from perfnb.state.slots import Attributes, Slot
from perfnb.state.visitor import Rule, Visitor, shared

_MODE = "the mode of an image"
_CHANGE_MODE_IN_PLACE = {"putalpha": ("RGB", "RGBX"), "putpalette": ("L", "LA")}

_SAVED: weakref.WeakSet[Slot] = weakref.WeakSet()
"""The pixels and files that some saved state holds."""


def _image_of(core: Any) -> Any:
    return sys.modules["PIL.Image"].Image()._new(core)


def _palette(core: Any) -> tuple[str, bytes] | None:
    with suppress(ValueError):  # it has none
        mode = core.getpalettemode()
        return mode, core.getpalette(mode, mode)
    return None


class _PixelState(NamedTuple):
    copy: Any
    palette: tuple[str, bytes] | None


class _Pixels(Slot):
    """The native image behind an ``Image``. It is written in place, since drawing objects share it."""

    @property
    def nbytes(self) -> int:
        width, height = self.target.size
        return int(width * height * (1 if self.target.mode in ("1", "L", "P") else 4))

    def read(self) -> _PixelState:
        return _PixelState(self.target.copy(), _palette(self.target))

    def holds(self, state: _PixelState) -> bool:
        now, then = self.target, state.copy
        same_form = (now.mode, _palette(now)) == (then.mode, state.palette)
        return bool(same_form and _image_of(now).tobytes() == _image_of(then).tobytes())

    def obstacle(self, state: _PixelState) -> str | None:
        return None if self.target.mode == state.copy.mode else _MODE

    def write(self, state: _PixelState) -> None:
        if self.holds(state):  # its memory may be a read-only map
            return
        self.target.paste(state.copy, (0, 0, *self.target.size))
        if state.palette and state.palette != _palette(self.target):
            image = _image_of(self.target)
            image.putpalette(state.palette[1], state.palette[0])
            image.load()


class _Source(Slot):
    """The position in the file that an image reads, or ``None`` once loading has closed it."""

    is_data = False

    def __init__(self, target: Any) -> None:
        super().__init__(target)
        self.name = target.name
        self._spare = os.dup(target.fileno())  # the path may be gone, or lead to another file by now
        weakref.finalize(self, os.close, self._spare)

    def read(self) -> int | None:
        return None if self.target.closed else int(self.target.tell())

    def holds(self, state: int | None) -> bool:
        return self.read() == state

    def write(self, state: int | None) -> None:
        file = self.target
        if state is None:
            file.close()
            return
        if file.closed:
            io.FileIO.__init__(file.raw, os.dup(self._spare))
            vars(file.raw).clear()  # it notes there too that it was closed
            file.raw.name = self.name
            io.BufferedReader.__init__(file, file.raw)
        file.seek(state)


def _save(slot: Slot, visit: Visitor) -> None:
    _SAVED.add(slot)
    visit.save(slot)


def _is_source(value: Any) -> bool:
    is_file = type(value) is io.BufferedReader and type(value.raw) is io.FileIO
    return is_file and not value.closed and value.seekable()


def _object(value: Any, visit: Visitor) -> None:
    parts = list(vars(value).values())
    visit.save(Attributes(vars(value), type(value)))
    visit.follow([part for part in parts if not _is_source(part)])
    for file in set(filter(_is_source, parts)):
        _save(_Source(file), visit)


def _pixel_access(value: Any, visit: Visitor) -> None:
    """Save a pixel access object.

    No attribute leads to its image, which is the first of its two native fields.
    """
    if type(value).__basicsize__ != object.__basicsize__ + 2 * ctypes.sizeof(ctypes.c_void_p):
        visit.block("a Pillow pixel access object whose layout this perfnb does not know")
    else:
        visit.follow([ctypes.py_object.from_address(id(value) + object.__basicsize__).value])


def _freeze_image(value: Any, freezer: Freezer) -> Any:
    """Freeze an image by its colours, whatever its palette's order and the format that it came from."""
    if getattr(value, "tile", None):  # loading the user's own would change it
        source = value.filename or (hasattr(value.fp, "getvalue") and io.BytesIO(value.fp.getvalue()))
        with suppress(OSError), ExitStack() as stack:
            again = source and stack.enter_context(sys.modules["PIL.Image"].open(source))
            if again and (again.mode, again.size, again.tell()) == (value.mode, value.size, value.tell()):
                return _freeze_image(again.copy(), freezer)
        return Unknown("Pillow image that has not been loaded", "call .load()")
    try:
        image = value.copy().convert("RGBA") if value.mode in ("P", "PA") else value
        data = image.tobytes()
    except ValueError:
        return Unknown("closed Pillow image")
    node = freezer.parts("Image", mode=value.mode, size=value.size, pixels=data)
    with suppress(ImportError):  # it shows where they differ, and gives floats their tolerance
        import numpy

        node.parts["pixels"] = grid(numpy.array(image), freezer)
    return node


class Pillow(Adapter):
    rules = {
        "builtins.ImagingCore": lambda value, visit: _save(_Pixels(value), visit),
        "builtins.PixelAccess": _pixel_access,
        "builtins.ImagingDraw": shared,  # its ImageDraw leads to the pixels
        **entries("PIL", "FreeTypeFont ImageFont", shared),
    }
    irreversible = {
        "a font's variation": "set_variation_by_axes set_variation_by_name",
        "Pillow's list of formats": (
            "register_decoder register_encoder register_extension register_extensions register_mime "
            "register_open register_save register_save_all"
        ),
    }
    sizes = {"builtins.ImagingCore": lambda value: Size(_Pixels(value).nbytes)}
    converters = {"PIL.Image": _freeze_image}
    is_result = {
        **entries("PIL", "ImageDraw FreeTypeFont ImageFont", False),
        "builtins.PixelAccess": False,
    }
    dependencies = ("defusedxml", "packaging")
    survives_fork = True

    def owns(self, cls: type) -> bool:
        """Recognise Pillow's classes, including the native ones, which name no module."""
        return super().owns(cls) or f"{cls.__module__}.{cls.__name__}" in self.rules

    def attributes_rule(self, cls: type) -> Rule | None:
        return _object if cls.__dictoffset__ and any(map(self.owns, cls.__mro__)) else None

    def allocator(self) -> Allocator | None:
        """Pillow's allocator, which keeps freed blocks only if told to, as by ``PILLOW_BLOCKS_MAX``."""
        core: Any = getattr(sys.modules.get("PIL.Image"), "core", None)

        def release() -> bool:
            core.clear_cache()
            return True

        return Allocator(release) if isinstance(core, ModuleType) and core.get_blocks_max() else None

    def guard(self, undo: ExitStack, stop: Callable[[str], None]) -> None:
        def checked(original: Method) -> Method:
            def call(image: Any, *args: Any, **kwargs: Any) -> Any:
                is_saved = any(slot.target is getattr(image, "_im", None) for slot in list(_SAVED))
                if image.mode in _CHANGE_MODE_IN_PLACE[original.__name__] and is_saved:
                    stop(f"it changes {_MODE} in place")
                return original(image, *args, **kwargs)

            return call

        if cls := getattr(sys.modules.get("PIL.Image"), "Image", None):
            for name in _CHANGE_MODE_IN_PLACE:
                override(undo, cls, name, checked)

    def excuses(self, effect: Reason) -> bool:
        """Excuse reading and closing an image's open file on first load, since both are restored."""
        return effect.kind in (Kind.MOVED_POSITION, Kind.CLOSED_OPEN_FILE) and any(
            os.path.basename(effect.subject.removesuffix(" (deleted)")) == name for name in _source_names()
        )


def _source_names() -> Iterator[str]:
    sources = (slot for slot in list(_SAVED) if isinstance(slot, _Source) and not isinstance(slot.name, int))
    return (os.path.basename(os.path.realpath(os.fsdecode(slot.name))) for slot in sources)
