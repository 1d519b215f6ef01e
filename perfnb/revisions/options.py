"""What the user asked of a comparison."""

from dataclasses import dataclass

from perfnb.model.errors import PerfnbError
from perfnb.model.options import Claim

LOOKS = (3, 5, 10, 20, 40)
"""The numbers of process pairs after which a settled comparison stops."""
USUAL_PAIRS = 10
"""The usual limit on process pairs. Only an undecided slowdown past the threshold gets more."""


class NoBaseline(PerfnbError):
    """The revision to compare with does not exist here.

    If only the config asked for it, the checks still run.
    """


@dataclass(frozen=True)
class CompareOptions:
    """What to compare with, and how. With neither ``revision`` nor ``python``, the config decides."""

    revision: str | None = None
    python: str | None = None
    build: str | None = None
    pairs: int | None = None
    claims: tuple[tuple[str | None, Claim], ...] = ()
    """Each claim with the name of its check, or ``None`` for all checks."""
    never: bool = False

    @property
    def is_explicit(self) -> bool:
        return self.revision is not None or self.python is not None

    @property
    def looks(self) -> tuple[int, ...]:
        return (self.pairs,) if self.pairs else LOOKS[self.python is not None :]

    def claims_for(self, name: str) -> tuple[Claim, ...]:
        return tuple(dict.fromkeys(claim for check, claim in self.claims if check in (None, name)))
