"""Choosing the rule for a type. Whatever no rule covers is treated with suspicion."""

import hashlib
import pickle
from typing import Any

from perfnb.sandbox import cupy_arrays, library_rules, matplotlib_rules, stdlib_rules
from perfnb.sandbox.origin import is_native_class, is_users_class
from perfnb.state.layout import class_keys, native_base
from perfnb.state.slots import Watched
from perfnb.state.visitor import Rule, Visitor, attributes, blocked, shared

_RULES = stdlib_rules.RULES | library_rules.RULES | matplotlib_rules.RULES | cupy_arrays.RULES


def rule_for(cls: type) -> Rule:
    keys = list(class_keys(cls))
    if rule := next((_RULES[key] for key in keys if key in _RULES), None):
        # A user's subclass may add attributes. Log handlers need no saving: reruns never call them.
        extended = is_users_class(cls) and "logging.Filterer" not in keys
        return _both(rule, attributes) if extended else rule
    if keys[0].startswith("wgpu."):
        from perfnb.sandbox.wgpu_buffers import wgpu_rule

        return wgpu_rule(keys)
    if str(cls.__module__).startswith("pandas._libs."):  # scalars, offsets and lookup tables
        return shared
    base = native_base(cls)
    native = stdlib_rules.NATIVE_RULES.get(next(class_keys(base)))
    if native is None:
        if hasattr(cls, "__next__"):
            return blocked("an iterator")
        return _unknown_native
    if is_native_class(cls) and not cls.__dictoffset__:
        return native
    is_pandas = any(key.startswith("pandas.") for key in keys)
    return _both(native, library_rules.pandas_object if is_pandas and cls.__dictoffset__ else attributes)


def _both(first: Rule, second: Rule) -> Rule:
    def rule(value: Any, visit: Visitor) -> None:
        first(value, visit)
        second(value, visit)

    return rule


class _Digest:
    def __init__(self) -> None:
        self.hash = hashlib.sha1(usedforsecurity=False)
        self.write = self.hash.update


def _fingerprint(value: object) -> bytes | None:
    digest = _Digest()
    try:
        pickle.Pickler(digest, protocol=5).dump(value)
    except Exception:  # whatever a foreign __reduce__ raises
        return None
    return digest.hash.digest()


def _unknown_native(value: Any, visit: Visitor) -> None:
    """Its pickle shows whether a run changes it. With no pickle, nothing does."""
    what = f"a {type(value).__module__}.{type(value).__qualname__}"
    first = _fingerprint(value)
    if first is None or first != _fingerprint(value):
        visit.block(f"{what}, whose state cannot be saved")
    else:
        visit.save(Watched(value, _fingerprint, what))
