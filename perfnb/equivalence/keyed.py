"""Comparing two dicts, two sets, or the named parts of two objects."""

from collections.abc import Collection
from contextlib import nullcontext
from enum import Enum
from itertools import pairwise
from types import FunctionType
from typing import Any

from perfnb.equivalence.walk import Place, Walk, key_step, shown
from perfnb.model.difference import Example, Mismatch
from perfnb.model.live_text import live_only
from perfnb.model.reasons import Kind, Reason
from perfnb.state.layout import instance_dict
from perfnb.state.nodes import Grid, Keyed

_MIN_RANKED = 3


def compare_keyed(walk: Walk, old: Keyed, new: Keyed, place: Place) -> None:
    if old.is_object and new.is_object:
        _compare_objects(walk, old, new, place)
        return
    if compare_members(walk, old.parts, new.parts, place, "key") and old.kind == "dict":
        _compare_order(walk, old, new, place)
    with nullcontext() if old.kind == "dict" else walk.in_order():
        _compare_parts(walk, old, new, place, [key for key in new.parts if key in old.parts])


def compare_members(walk: Walk, old: Collection[Any], new: Collection[Any], place: Place, noun: str) -> bool:
    """Whether the two have the same keys or items."""
    lacking, extra = [key for key in old if key not in new], [key for key in new if key not in old]
    # Each variant makes its own objects, and those without an == of their own never match.
    if lone := next((type(key) for key in lacking if _is_only_itself(key)), None):
        walk.unknown = walk.unknown or Reason(Kind.KEYS_WITHOUT_EQUALITY, place(), lone.__name__)
        return False
    for key in lacking:
        walk.structure_differs(Mismatch.LACKS, place, old=shown(key), noun=noun)
    for key in extra:
        walk.structure_differs(Mismatch.EXTRA, place, new=shown(key), noun=noun)
    return not (lacking or extra)


def _is_only_itself(key: Any) -> bool:
    return type(key).__eq__ is vars(object)["__eq__"] and key is not None and not isinstance(key, type | Enum)


def _compare_order(walk: Walk, old: Keyed, new: Keyed, place: Place) -> None:
    """Compare two dicts' order, but only if the baseline shows that it is intended.

    Most dicts are for lookups.
    """
    if list(old.parts) == list(new.parts):
        return
    ranking = _ranking(old)
    if (old.ordered and new.ordered) or (ranking and ranking != _ranking(new)):
        walk.aspect_differs("order", Mismatch.KEY_ORDER, place)
    else:
        walk.mention("order", Mismatch.KEY_ORDER, place)


def _ranking(node: Keyed) -> int:
    """1 if the values rise, -1 if they fall, and 0 if they are in no order."""
    values = [
        part.values.item() if isinstance(part, Grid) and not part.values.ndim else part
        for part in node.parts.values()
    ]
    kinds = set(map(type, values))
    if len(values) < _MIN_RANKED or not (kinds <= {int, float} or kinds == {str}):
        return 0
    return all(a <= b for a, b in pairwise(values)) - all(a >= b for a, b in pairwise(values))


def _compare_parts(walk: Walk, old: Keyed, new: Keyed, place: Place, keys: list[Any]) -> None:
    def places(at: int) -> str:
        if new.kind == "SimpleNamespace" or _is_undeclared(keys[at], new.original):  # it may be data
            return place() + live_only(f".{keys[at]}", f".<attribute {list(new.parts).index(keys[at])}>")
        if new.step == ".{}":
            return f"{place()}.{keys[at]}" if keys[at] else place()
        return place() + key_step(keys[at], "key", list(new.parts).index(keys[at]))

    walk.compare_items([old.parts[key] for key in keys], [new.parts[key] for key in keys], places)


def _is_undeclared(name: Any, owner: object) -> bool:
    """Whether the class never mentions this attribute, as with one that was set from a JSON file."""
    if type(name) is not str or name not in (instance_dict(owner) or ()):
        return False
    members = (member for cls in type(owner).__mro__ for member in vars(cls).values())
    codes = (each.__code__ for each in members if type(each) is FunctionType)
    return not any(name in (*code.co_names, *code.co_varnames) for code in codes)


def _compare_objects(walk: Walk, old: Keyed, new: Keyed, place: Place) -> None:
    """Compare objects by their attributes.

    A difference in one that may be internal leaves the result unknown.
    """
    decisive = {name for name in old.parts | new.parts if _is_decisive(name, old, new)}
    before, after = ([name for name in side.parts if name in decisive] for side in (old, new))
    wrong_before, private = walk.wrong, [name for name in after if name.startswith("_")]
    compare_members(walk, before, after, place, "attribute")
    _compare_parts(walk, old, new, place, [n for n in after if n in old.parts and n not in private])
    _compare_private(walk, old, new, place, private, may_show=walk.wrong == wrong_before)
    if rest := [name for name in old.parts | new.parts if name not in decisive]:
        shared, trial = [name for name in rest if name in old.parts and name in new.parts], walk.trial()
        _compare_parts(trial, old, new, place, shared)
        if shared != rest or trial.difference():
            walk.unknown = walk.unknown or Reason(Kind.INTERNALS_DIFFER, place(), new.kind)
        else:
            walk.take_over(trial)


def _compare_private(
    walk: Walk, old: Keyed, new: Keyed, place: Place, names: list[str], *, may_show: bool
) -> None:
    """Compare private attributes.

    The user knows none of their names, so show the objects themselves if possible.
    """
    if not names:
        return
    _compare_parts(trial := walk.trial(), old, new, place, [name for name in names if name in old.parts])
    if trial.wrong and may_show and (texts := _own_texts(old, new)):
        walk.compared += 1
        walk.values_differ(1, lambda: [Example(Mismatch.VALUE, place(), *texts)], are_numbers=False)
    else:
        walk.take_over(trial)


def _own_texts(old: Keyed, new: Keyed) -> tuple[str, str] | None:
    if old.original is None or new.original is None:
        return None
    if type(new.original).__repr__ is vars(object)["__repr__"]:
        return None
    after, before = shown(new.original), shown(old.original)
    return (after, before) if after != before else None


def _is_decisive(name: str, old: Keyed, new: Keyed) -> bool:
    if old.equality_reads is None or new.equality_reads is None:
        is_read = True
    elif old.original is not None and type(old.original) is type(new.original):
        return True  # their == has not called them equal
    else:  # as across revisions, where it cannot be asked
        is_read = name in old.equality_reads or name in new.equality_reads
    return is_read and (not name.startswith("_") or (name in old.parts and name in new.parts))
