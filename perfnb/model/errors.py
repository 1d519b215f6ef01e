"""The exceptions that perfnb raises."""

import difflib
from collections.abc import Iterable

from perfnb.model.record import printable_live


class PerfnbError(Exception):
    """perfnb could not do the job. The message is one line that names the cause."""

    def __str__(self) -> str:
        return printable_live(self.for_record)

    @property
    def for_record(self) -> str:
        """The message with its live-only text still marked, as a record needs it."""
        return super().__str__()

    def _render_traceback_(self) -> list[str]:
        # IPython shows this in place of a traceback.
        return [f"{type(self).__name__}: {self}"]


class UsageError(PerfnbError, ValueError):
    """A flag, keyword, budget or cell that perfnb cannot accept. Nothing has run."""


class FormatError(PerfnbError, ValueError):
    """A file that cannot be read as what it should be."""


class TuningError(PerfnbError, RuntimeError):
    """A search could not continue: every configuration failed, or the device was lost."""

    report: object = None
    """The ``Report`` of the trials so far."""


class PerfCheckFailed(AssertionError):
    """A check failed. ``report`` holds the evidence."""

    def __init__(self, message: str, report: object = None) -> None:
        super().__init__(message)
        self.report = report

    def _render_traceback_(self) -> list[str]:
        return [f"PerfCheckFailed: {self}"]


def suggest(word: str, choices: Iterable[str]) -> str:
    """Return "; did you mean 'x'?" for the nearest choice, or nothing if none is near."""
    near = difflib.get_close_matches(word, list(choices), n=1)
    return f"; did you mean {near[0]!r}?" if near else ""


def choose(what: str, word: object, choices: Iterable[str]) -> str:
    """Return ``word`` if it is one of ``choices``, or raise an error that names the nearest."""
    known = list(choices)
    if isinstance(word, str) and word in known:
        return word
    hint = suggest(str(word), known) or f"; choose from {', '.join(known)}"
    raise UsageError(f"unknown {what} {word!r}{hint}")
