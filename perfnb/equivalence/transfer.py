"""Sending frozen results between a process and a forked copy of it, which has the same classes."""

import io
import pickle
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from perfnb.equivalence.frozen import Result
from perfnb.equivalence.nesting import Flattened
from perfnb.equivalence.own_equality import can_tell
from perfnb.state.nodes import Keyed


class _Pickler(pickle.Pickler):
    """Keeps an object's parts, and leaves out the object itself unless it ``is_needed``."""

    is_needed: Callable[[object], bool]

    def reducer_override(self, value: Any) -> Any:
        if type(value) is not Keyed or value.original is None or self.is_needed(value.original):
            return NotImplemented
        return Keyed, tuple(vars(replace(value, original=None)).values())


def pickled(results: Sequence[Result], *, whole: bool) -> bytes:
    """Pickle results.

    Unless ``whole``, original objects are dropped: more will pickle, but their == is lost.
    """
    if whole:
        try:
            return pickle.dumps(results, pickle.HIGHEST_PROTOCOL)
        except RecursionError:
            pass  # live objects cannot be flattened, and only those with an == of their own are needed
    pickler = _Pickler(file := io.BytesIO(), pickle.HIGHEST_PROTOCOL)
    pickler.is_needed = can_tell if whole else lambda original: False
    pickler.dump(Flattened(results, [each.frozen for each in results]))
    return file.getvalue()
