"""Choosing the rule for a type. A type that no rule covers is treated conservatively."""

import hashlib
import pickle
from typing import Any

from perfnb import adapters
from perfnb.sandbox import stdlib_rules
from perfnb.sandbox.origin import is_native_class, is_users_class
from perfnb.state.layout import class_keys, entry_for, native_base
from perfnb.state.slots import Guarded, Watched
from perfnb.state.visitor import Rule, Visitor, attributes, blocked, shared

_NOTEBOOK_RULES = {
    "IPython.InteractiveShell": blocked("the IPython shell (a magic or a ! command)"),
    "IPython.DisplayHandle": blocked("a live display"),
    "ipywidgets.Widget": blocked("a widget"),
}


def rule_for(cls: type) -> Rule:
    rules = stdlib_rules.RULES | _NOTEBOOK_RULES | adapters.merged(lambda adapter: adapter.rules)
    if rule := entry_for(cls, rules):
        # A user's subclass may add attributes. Log handlers need no saving: reruns never call them.
        extended = is_users_class(cls) and "logging.Filterer" not in class_keys(cls)
        return _both(rule, attributes) if extended else rule
    if (owner := adapters.owner(cls)) and (rule := owner.default_rule(cls)):
        return rule
    native = stdlib_rules.NATIVE_RULES.get(next(class_keys(native_base(cls))))
    if native is None:
        return blocked("an iterator") if hasattr(cls, "__next__") else _unknown_native
    if is_native_class(cls) and not cls.__dictoffset__:
        return native
    special = (adapter.attributes_rule(cls) for adapter in adapters.loaded())
    rule = next(filter(None, special), attributes)
    return rule if native is shared else _both(native, rule)


def has_own_rule(cls: type) -> bool:
    """Whether a rule names this exact class, whichever package defines it. A base's rule does not count."""
    key = next(class_keys(cls))
    return key in adapters.merged(lambda adapter: adapter.rules) or bool(entry_for(cls, _NOTEBOOK_RULES))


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
    """Watch an unknown native object through its pickle. If it cannot be pickled, changes cannot be seen."""
    what = f"a {type(value).__module__}.{type(value).__qualname__}"
    first = _fingerprint(value)
    if first is None or first != _fingerprint(value):
        visit.block(f"{what}, whose state cannot be saved")
    else:  # a class that is hashed by value promises that it never changes
        is_constant = getattr(type(value), "__hash__", None) not in (None, object.__hash__)
        visit.save((Guarded if is_constant else Watched)(value, _fingerprint, what))
