"""Sending frozen results between a process and a forked copy of it, which has the same classes."""

import io
import pickle
from dataclasses import replace
from typing import Any

from perfnb.state.nodes import Keyed


class _WithoutOriginals(pickle.Pickler):
    """Keeps an object's parts, and leaves out the object itself, whose own == is only a second opinion."""

    def reducer_override(self, value: Any) -> Any:
        if type(value) is not Keyed or value.original is None:
            return NotImplemented
        return Keyed, tuple(vars(replace(value, original=None)).values())


def pickled(frozen: object, *, whole: bool) -> bytes:
    """One that is not ``whole`` can hold objects that do not pickle, but cannot ask their own ==."""
    if whole:
        return pickle.dumps(frozen, pickle.HIGHEST_PROTOCOL)
    _WithoutOriginals(file := io.BytesIO(), pickle.HIGHEST_PROTOCOL).dump(frozen)
    return file.getvalue()
