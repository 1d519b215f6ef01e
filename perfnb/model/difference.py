"""How two results differ, as data. ``render.differences`` supplies the words."""

from enum import StrEnum, auto
from typing import Literal

from perfnb.model.record import Record

Aspect = Literal["order", "index", "dtype"]
"""A kind of difference that leaves the values equal. These are the words that ``--ignore`` takes."""

ASPECTS: tuple[Aspect, ...] = ("order", "index", "dtype")


class Mismatch(StrEnum):
    VALUE = auto()
    TYPE = auto()
    LENGTH = auto()
    SHAPE = auto()
    ROWS = auto()
    FIELDS = auto()
    LACKS = auto()
    EXTRA = auto()

    ROW_ORDER = auto()
    ITEM_ORDER = auto()
    KEY_ORDER = auto()
    COLUMN_ORDER = auto()
    INDEX = auto()
    INDEX_NAME = auto()
    KEYS_IN_INDEX = auto()
    DTYPE = auto()
    TIME_ZONE = auto()
    CATEGORIES = auto()


class Example(Record, frozen=True):
    """One place that differs. The keys and labels in ``place`` are marked with ``live_only``."""

    mismatch: Mismatch
    place: str
    new: str = ""
    old: str = ""
    noun: str = ""
    """What is lacking or extra, such as "key"."""


class DifferenceKind(StrEnum):
    NUMBERS = auto()
    """Only numbers differ, so a wider tolerance would accept it."""
    VALUES = auto()
    STRUCTURE = auto()
    """The two are not built alike: a length, a shape or the keys differ."""
    TYPES = auto()
    """The two are different kinds of thing, such as a list and a set."""
    ASPECTS = auto()
    """The values agree, so ``--ignore`` would accept it."""


class Difference(Record, frozen=True):
    kind: DifferenceKind
    examples: tuple[Example, ...]
    """The first few places, or one for each aspect."""
    count: int = 0
    total: int | None = None
    """How many values were compared. ``None`` if the two results differ in structure."""
    aspects: tuple[Aspect, ...] = ()
