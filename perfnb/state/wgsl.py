"""Reading from a WGSL shader which bytes of a binding hold floats, and which integers.

A type is given as one letter for each byte: the letters of ``nodes.RAW``.
"""

import re
from functools import lru_cache
from typing import NamedTuple

from perfnb.state.nodes import FLOAT16, FLOAT32, INTEGER, UNSTATED

_SCALARS = {"f32": FLOAT32 * 4, "f16": FLOAT16 * 2, "i32": INTEGER * 4, "u32": INTEGER * 4}
_SUFFIXES = {"f": "f32", "h": "f16", "i": "i32", "u": "u32"}
_COMMENT = re.compile(r"//[^\n]*|/\*.*?\*/", re.DOTALL)
_ATTRIBUTES = r"(?:@\w+\([^()]*\) ?)"
_VARIABLE = re.compile(rf"({_ATTRIBUTES}+)var<[^<>]*> ?\w+:([^;]+);")
_MEMBER = re.compile(rf"({_ATTRIBUTES}*)\w+:(.+?)(?:,(?=@|\w+:|$)|$)")
_MAX_BYTES = 2**28


class Layout(NamedTuple):
    head: bytes
    repeated: bytes = b""
    """The element of an array that takes the rest of the binding."""
    alignment: int = 4


@lru_cache(maxsize=256)
def declared_layouts(code: str, group: int, binding: int) -> tuple[Layout | None, ...]:
    """One for each variable at that binding: ``None`` if its type is not understood."""
    text = re.sub(r" ?([,:;<>(){}=]) ?", r"\1", " ".join(_COMMENT.sub(" ", code).split()))
    found: list[Layout | None] = []
    for attributes, kind in _VARIABLE.findall(text):
        try:
            numbers = _attributes(attributes, text)
            if (numbers["group"], numbers["binding"]) == (group, binding):
                found.append(_layout(kind, text))
        except (ValueError, KeyError, ZeroDivisionError, RecursionError):
            found.append(None)
    return tuple(found)


def _attributes(attributes: str, text: str) -> dict[str, int]:
    return {name: _number(value, text) for name, value in re.findall(r"@(\w+)\(([^()]*)\)", attributes)}


def _number(word: str, text: str) -> int:
    if constant := re.search(rf"\bconst {re.escape(word)}(?::\w+)?=([^;]+);", text):
        return _number(constant[1], text)
    if not 0 <= (number := int(word.rstrip("iu"), 0)) <= _MAX_BYTES:
        raise ValueError(word)
    return number


def _layout(kind: str, text: str) -> Layout:
    if kind in _SCALARS:
        return Layout(_SCALARS[kind], alignment=len(_SCALARS[kind]))
    if found := re.fullmatch(r"atomic<(.+)>", kind) or re.search(
        rf"\balias {re.escape(kind)}=([^;]+);", text
    ):
        return _layout(found[1], text)
    if found := re.fullmatch(r"(?:vec|mat([234])x)([234])(?:<(.+)>|([fhiu]))", kind):
        scalar, count = _layout(found[3] or _SUFFIXES[found[4]], text), int(found[2])
        column = Layout(scalar.head * count, alignment=scalar.alignment * (count + count % 2))
        return _array(column, int(found[1])) if found[1] else column
    if found := re.fullmatch(r"array<(.+?)(?:,([^<>,]+))?>", kind):
        return _array(_layout(found[1], text), _number(found[2], text) if found[2] else None)
    if found := re.search(rf"\bstruct {re.escape(kind)}\{{(.*?)\}}", text):
        return _struct(found[1], text)
    raise ValueError(kind)


def _array(item: Layout, count: int | None) -> Layout:
    element = _padded(item.head, item.alignment)
    if count is None:
        return Layout(b"", element, item.alignment)
    if len(element) * count > _MAX_BYTES:
        raise ValueError(count)
    return Layout(element * count, alignment=item.alignment)


def _struct(members: str, text: str) -> Layout:
    head, repeated, widest = b"", b"", 1
    for attributes, kind in _MEMBER.findall(members):
        member, numbers = _layout(kind, text), _attributes(attributes, text)
        alignment = numbers.get("align", member.alignment)
        head = _padded(head, alignment) + member.head.ljust(numbers.get("size", 0), UNSTATED)
        repeated, widest = member.repeated, max(widest, alignment)
    return Layout(head if repeated else _padded(head, widest), repeated, widest)


def _padded(letters: bytes, alignment: int) -> bytes:
    return letters + UNSTATED * (-len(letters) % alignment)
