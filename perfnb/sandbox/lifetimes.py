"""Finding objects whose behaviour would change just because a saved state keeps them alive."""

from collections.abc import Collection, Iterator, Mapping
from typing import Any

from perfnb import adapters
from perfnb.model.reasons import Kind, Reason
from perfnb.state.layout import class_keys, instance_dict


def cleans_up(value: object) -> bool:
    """Whether something happens when its last reference goes: a flush, an unlock, a deletion."""
    namespace = instance_dict(value) or {}
    if "_finalizer" in namespace or "_closer" in namespace:  # tempfile's objects
        return True
    keys = set(class_keys(type(value)))
    if "_io._IOBase" in keys:
        return not getattr(value, "closed", True) and keys.isdisjoint(("_io.BytesIO", "_io.StringIO"))
    return "sqlite3.Connection" in keys or hasattr(getattr(type(value), "__del__", None), "__code__")


def conflicts(
    scope: Mapping[str, Any], resized: Collection[str], replaced: Collection[str]
) -> Iterator[Reason]:
    """Why keeping objects alive would change what the code does.

    ``replaced`` names are read, then rebound.
    """
    unshared = {key for adapter in adapters.loaded() for key in adapter.resized_only_if_unshared}
    for name in sorted(resized):
        if not unshared.isdisjoint(class_keys(type(scope.get(name)))):
            yield Reason(Kind.RESIZES_ARRAY, name)
    for name in sorted(replaced):
        value = scope.get(name)
        adapter = adapters.owner(type(value))
        if cleans_up(value) and not (adapter and adapter.finalizers_are_harmless):
            yield Reason(Kind.RELEASES_OBJECT, name)
