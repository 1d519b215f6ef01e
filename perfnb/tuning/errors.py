"""The ways in which a configuration, or a whole search, can end early."""

from typing import NamedTuple

from perfnb.model.reasons import Reason
from perfnb.poisoning.trial import RunFailed


class Failure(NamedTuple):
    reason: Reason
    error: BaseException


class Failed(RunFailed):
    """A configuration raised. The search goes on."""

    def __init__(self, reason: Reason, error: BaseException) -> None:
        super().__init__(error)
        self.failure = Failure(reason, error)


class _Stop(Exception):
    def __init__(self, reason: Reason) -> None:
        super().__init__(reason)
        self.reason = reason


class SideEffect(_Stop):
    """A run did something that cannot be undone, so it is not to be run again."""


class Unreadable(_Stop):
    """A run's results cannot be looked at."""


class Refused(_Stop):
    """No winner can be named."""
