"""The rules that users have registered in this process. ``perfnb.api.rules`` runs them."""

from collections.abc import Callable
from typing import Any, NamedTuple

from perfnb.model.check import Status


class CustomRule(NamedTuple):
    name: str
    function: Callable[[Any], object]
    status: Status
    """The status of its findings."""


_RULES: dict[str, CustomRule] = {}


def register(rule: CustomRule) -> None:
    """Add a rule, replacing any of the same name so that its cell can be edited and run again."""
    _RULES[rule.name] = rule


def unregister(name: str) -> None:
    del _RULES[name]


def custom_rules() -> tuple[CustomRule, ...]:
    return tuple(_RULES.values())


def custom_rule_names() -> tuple[str, ...]:
    return tuple(_RULES)
