"""Finding all the state that some code can reach, starting from the names that it mentions."""

from __future__ import annotations

from collections.abc import Callable, Collection
from functools import partial
from types import CodeType, FunctionType, ModuleType
from typing import Any

from perfnb.sandbox.cached_objects import CachedObjects
from perfnb.sandbox.code_rules import CodeRules
from perfnb.sandbox.traversal import UNDER_TEST, Traversal


class Walk(Traversal):
    """Finds the state that code can reach, without copying it.

    Close it, since it holds the user's objects.
    """

    def __init__(self) -> None:
        super().__init__()
        self.attributes, self.strings = self.code.attributes, self.code.strings
        self.libraries = self.code.libraries
        self._code_rules = CodeRules(self)

    def beyond(self, reveals: Callable[[Any], bool]) -> Walk:
        """A walk that stops at whatever this one has reached. ``reveals`` picks among unnamed objects."""
        walk = Walk()
        walk._covered, walk._reveals, walk.is_remade = self._seen, reveals, True
        walk.attributes |= self.attributes
        return walk

    def add_code(self, code: CodeType, scope: dict[str, Any], overwritten: Collection[str] = ()) -> None:
        """Add code to walk from.

        ``overwritten`` names are assigned before being read, so their values are skipped.
        """
        self._code_rules.add_code(code, scope, overwritten)

    def add_callable(self, function: object) -> None:
        """Add a function under test. Its inputs are what it is bound to or closes over."""
        if isinstance(function, partial):
            arguments = {**{f"args[{i}]": item for i, item in enumerate(function.args)}, **function.keywords}
            for label, value in arguments.items():
                self.add_object(value, label, public=True)
            self.add_callable(function.func)
            return
        if not isinstance(owner := getattr(function, "__self__", None), ModuleType | type(None)):
            self.add_object(owner, "self", public=True)
        self.add_object(function, UNDER_TEST, public=not isinstance(function, FunctionType))

    def run(self) -> None:
        """Visit all that has been added. It can run again later, to pick up what has appeared since."""
        rules = self._code_rules
        rules.follow_caches()
        while not self.too_large:
            self._visit_queued(rules.rule_for)
            rules.modules.follow_attributes()
            if not any(self._queues):
                break
        self.blockers |= dict.fromkeys((*self.code.hidden_state(), *rules.stale_caches()), True)

    @property
    def cached(self) -> CachedObjects:
        return self._code_rules.cached

    def close(self) -> None:
        super().close()
        self._code_rules = CodeRules(self)
