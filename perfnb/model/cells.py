"""What each cell of a notebook or a live kernel cost, in its one run."""

from collections.abc import Sequence
from heapq import nlargest
from typing import Annotated, Literal, TypeVar

from msgspec import Meta

from perfnb.model.advice import Advice
from perfnb.model.lines import LineCost, LineProfile
from perfnb.model.machine import Machine
from perfnb.model.record import Record
from perfnb.model.stacks import Count, Profile, Seconds

Ending = Literal["finished", "raised", "interrupted", "unfinished"]
"""How a cell ended. "unfinished" means that its kernel died, leaving only the last checkpoint's figures."""


class CellCost(Record, frozen=True, omit_defaults=True):
    number: int
    """In a notebook its position, and in a live kernel its execution count."""
    source: str
    seconds: Seconds
    cpu_seconds: Seconds
    """The CPU time of all threads, and of the child processes that ended."""
    peak_bytes: Count | None = None
    """Its peak memory, above what was in use when it began."""
    retained_bytes: Annotated[int, Meta(ge=-(2**53), le=2**53)] | None = None
    """The change in memory use from its start to its end."""
    read_bytes: Count | None = None
    written_bytes: Count | None = None
    h2d_bytes: Count | None = None
    d2h_bytes: Count | None = None
    checking_seconds: Seconds = 0.0
    """The part of ``seconds`` that went to perfnb's own checks and searches, which are not sampled."""
    ending: Ending = "finished"


class MemoryPoint(Record, frozen=True, array_like=True):
    """A point on the memory timeline: the peak resident memory since the previous point."""

    seconds: Seconds
    """On a clock that runs only while a cell does."""
    bytes: Count
    cell: int


class Variable(Record, frozen=True):
    """An object that the namespace holds, with all that it keeps alive."""

    names: tuple[str, ...]
    type: str
    bytes: Count
    device_bytes: Count
    basis: Literal["count", "estimate", "lower bound"]


class NotebookProfile(Record, frozen=True, omit_defaults=True):
    cells: tuple[CellCost, ...]
    """In the order in which they ran."""
    lines: LineProfile
    """The line profile of all the cells together."""
    timeline: tuple[MemoryPoint, ...] = ()
    variables: tuple[Variable, ...] | None = None
    """The largest first."""
    stacks: Profile | None = None
    is_live: bool = False
    """Whether it comes from a live kernel, whose cells are numbered by execution count."""
    omitted_cells: Count = 0
    """How many cells were left out. Only the cheapest are, and only if there are very many."""
    omitted_seconds: Seconds = 0.0
    machine: Machine | None = None
    notes: tuple[str, ...] = ()
    advice: tuple[Advice, ...] = ()

    @property
    def seconds(self) -> float:
        return self.omitted_seconds + sum(cell.seconds for cell in self.cells)

    def label(self, number: int) -> str:
        """A cell's name, which is also the ``file`` of its lines."""
        return cell_label(number, is_live=self.is_live)


def cell_label(number: int, *, is_live: bool) -> str:
    return f"In[{number}]" if is_live else f"cell {number}"


Cost = TypeVar("Cost", bound=CellCost | LineCost)


def costliest(items: Sequence[Cost], each: int, *, latest: bool = False) -> list[Cost]:
    """Keep the ``each`` slowest items, as many of the largest and optionally of the latest, in order."""
    slowest = nlargest(each, items, lambda item: item.seconds)
    largest = nlargest(each, items, lambda item: item.peak_bytes or 0)
    kept = set(map(id, (*slowest, *largest, *(items[-each:] if latest else ()))))
    return [item for item in items if id(item) in kept]
