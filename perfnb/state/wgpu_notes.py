"""Noting what wgpu's objects are made from, which neither they nor the driver can tell later.

A bind group does not say what it binds, nor a buffer what type its numbers have. So importing perfnb,
or under pytest first using it, wraps the methods that make them. This module must import next to nothing.
"""

from __future__ import annotations

import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Collection
    from typing import Any

    Shaders = Collection[tuple[object, int]]
    """The code of each shader that uses a bind group's layout, and the group's number in it."""
    TypeSource = str | tuple[Shaders, int]
    """The ``struct`` format of data that was written, or the shaders and the binding that declare a type."""

OWN_LABEL = "perfnb"
"""The label of perfnb's own objects."""
_NOTE = "_perfnb_note"
_MAX_USES = 64


def api() -> Any:
    """The module that holds the native backend's classes, or ``None`` until it has been imported."""
    module = sys.modules.get("wgpu.backends.wgpu_native._api")
    return module if hasattr(module, "GPUQueue") else None


def bound_by(group: Any) -> list[Any] | None:
    """The buffers, textures, views and samplers of a bind group. ``None`` if it was made unseen."""
    bound: list[Any] | None = vars(group).get(_NOTE)
    return bound


def code_of(item: Any) -> list[object]:
    """The code of a shader module, or of a pipeline's stages."""
    return list(vars(item).get(_NOTE, ()))


def uses_of(buffer: Any) -> list[tuple[TypeSource, int, int]]:
    """What has told the type of some of its bytes, with their offset and size."""
    return list(vars(buffer).get(_NOTE, {}).values())


def note_use(buffer: Any, source: TypeSource, offset: int, size: int) -> None:
    uses = vars(buffer).setdefault(_NOTE, {})
    key = source if isinstance(source, str) else (id(source[0]), source[1])
    uses[key, offset, size] = source, offset, size
    if len(uses) > _MAX_USES:
        del uses[next(iter(uses))]


def _shaders_of(layout: Any) -> set[tuple[object, int]]:
    shaders: set[tuple[object, int]] = vars(layout).setdefault(_NOTE, set())
    return shaders


def _bind_group(group: Any, device: Any, *, layout: Any, entries: Any, **_: Any) -> None:
    bound = []
    for entry in entries if layout.label != OWN_LABEL else ():
        item, offset, size = entry["resource"], 0, None
        if not isinstance(item, api().GPUObjectBase):
            item, offset, size = item["buffer"], item.get("offset") or 0, item.get("size")
        if isinstance(item, api().GPUBuffer):
            note_use(item, (_shaders_of(layout), int(entry["binding"])), offset, size or item.size - offset)
        bound.append(item)
    if iter(entries) is not entries:  # wgpu has used up an iterator
        vars(group)[_NOTE] = bound


def _buffer(buffer: Any, device: Any, *, data: Any, **_: Any) -> None:
    note_use(buffer, memoryview(data).format, 0, buffer.size)


def _shader_module(module: Any, device: Any, *, code: object, **_: Any) -> None:
    vars(module)[_NOTE] = [code]


def _pipeline_layout(layout: Any, device: Any, *, bind_group_layouts: Any, **_: Any) -> None:
    vars(layout)[_NOTE] = list(map(_shaders_of, bind_group_layouts))


def _pipeline(pipeline: Any, device: Any, *, layout: Any, **parts: Any) -> None:
    stages = filter(None, map(parts.get, ("compute", "vertex", "fragment")))
    codes = vars(pipeline)[_NOTE] = [code for stage in stages for code in code_of(stage["module"])]
    for number, shaders in enumerate(getattr(layout, _NOTE, ())):
        shaders.update((code, number) for code in codes)


def _automatic_layout(layout: Any, pipeline: Any, index: int) -> None:
    vars(layout)[_NOTE] = {(code, index) for code in code_of(pipeline)}


def noting(original: Callable[..., Any], note: Callable[..., None]) -> Callable[..., Any]:
    """A method that also hands its result and its arguments to ``note``."""
    from functools import wraps

    @wraps(original)
    def method(*args: Any, **kwargs: Any) -> Any:
        __tracebackhide__ = True
        made = original(*args, **kwargs)
        try:  # noqa: SIM105 (this adds to the user's times)
            note(made, *args, **kwargs)
        except (AttributeError, KeyError, TypeError):
            pass  # another version of wgpu: the object counts as made unseen
        return made

    return method


class _Installer:
    """An import finder that finds nothing. wgpu's backend imports more of wgpu once its classes exist."""

    is_done = False

    def find_spec(self, name: str, path: object = None, target: object = None) -> None:
        if not self.is_done and name.startswith("wgpu.") and api():
            self.install()

    def install(self) -> None:
        self.is_done = True
        notes: dict[tuple[str, str], Callable[..., None]] = {
            ("GPUDevice", "create_bind_group"): _bind_group,
            ("GPUDevice", "create_buffer_with_data"): _buffer,
            ("GPUDevice", "create_shader_module"): _shader_module,
            ("GPUDevice", "create_pipeline_layout"): _pipeline_layout,
            ("GPUDevice", "create_compute_pipeline"): _pipeline,
            ("GPUDevice", "create_render_pipeline"): _pipeline,
            ("GPUPipelineBase", "get_bind_group_layout"): _automatic_layout,
        }
        for (owner, name), note in notes.items():
            if original := getattr(cls := getattr(api(), owner, None), name, None):
                setattr(cls, name, noting(original, note))


_installer = _Installer()


def start() -> None:
    """Take notes from now on, or from when wgpu is imported."""
    if _installer.is_done or _installer in sys.meta_path:
        return
    if api():
        _installer.install()
    else:
        sys.meta_path.insert(0, _installer)
