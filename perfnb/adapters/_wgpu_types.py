"""The types of a wgpu buffer's words, from the shaders that bind it and the data that was written to it."""

from collections.abc import Iterator
from contextlib import ExitStack
from functools import partial
from typing import Any

from perfnb.state import wgpu_notes
from perfnb.state.nodes import DISPUTED, FLOAT16, FLOAT32, INTEGER, UNSTATED, merge_types
from perfnb.state.patching import shadow
from perfnb.state.wgsl import Layout, declared_layouts

_FORMATS = {
    "f": FLOAT32,
    "Zf": FLOAT32,
    "e": FLOAT16,
    **dict.fromkeys("hHiIlLqQ?", INTEGER),
    **dict.fromkeys("Bbc", UNSTATED),  # bytes may have been packed from anything
}


def watch_writes(undo: ExitStack) -> None:
    """Until ``undo`` closes, note the types of what is written. Timed runs are spared this."""
    for owner, name, note in (
        ("GPUQueue", "write_buffer", _written),
        ("GPUBuffer", "write_mapped", _written_mapped),
        ("GPUCommandEncoder", "copy_buffer_to_buffer", _copied),
    ):
        shadow(undo, getattr(wgpu_notes.api(), owner), name, partial(wgpu_notes.noting, note=note))


def _written(
    _: None, queue: Any, buffer: Any, buffer_offset: int, data: Any, data_offset: int = 0, size: Any = None
) -> None:
    view = memoryview(data)
    wgpu_notes.note_use(buffer, view.format, int(buffer_offset), int(size or view.nbytes - data_offset))


def _written_mapped(_: None, buffer: Any, data: Any, buffer_offset: int | None = None) -> None:
    _written(None, None, buffer, buffer._mapped_status[0] if buffer_offset is None else buffer_offset, data)


def _copied(
    _: None,
    encoder: Any,
    source: Any,
    source_offset: int,
    destination: Any,
    destination_offset: int,
    size: int | None = None,
) -> None:
    shift, end = destination_offset - source_offset, source.size if size is None else source_offset + size
    for use, offset, length in wgpu_notes.uses_of(source):
        if source_offset <= offset < end:
            wgpu_notes.note_use(destination, use, int(offset + shift), int(min(length, end - offset)))


def word_types(buffer: Any) -> Any:
    """A letter of ``nodes.RAW`` for each of its 32-bit words."""
    import numpy

    types = numpy.full(buffer.size // 4, ord(UNSTATED), "u1")
    claims = {
        (layout, offset, size)
        for source, offset, size in wgpu_notes.uses_of(buffer)
        for layout in _layouts(source)
    }
    for layout, offset, size in claims:
        part = types[offset // 4 : (offset + size) // 4]
        head = numpy.frombuffer(layout.head[::4], "u1")[: len(part)]
        element = numpy.frombuffer((layout.repeated * 2)[::4] or UNSTATED, "u1")  # two fill whole words
        rest = numpy.tile(element, (len(part) - len(head)) // len(element) + 1)
        part[:] = merge_types(part, numpy.concatenate([head, rest])[: len(part)])
    return types


def _layouts(source: Any) -> Iterator[Layout]:
    unknown = Layout(b"", DISPUTED * 4)
    if isinstance(source, str):
        letter = _FORMATS.get(source.lstrip("<=@"))
        if letter or not source.startswith("T{"):  # a record's fields are for the shader to tell
            yield Layout(b"", letter * 4) if letter else unknown
        return
    shaders, binding = source
    for code, group in shaders:
        if isinstance(code, str):
            yield from (each or unknown for each in declared_layouts(code, group, binding))
