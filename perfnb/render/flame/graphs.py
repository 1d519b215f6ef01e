"""A check's flamegraphs, as fragments of HTML."""

from typing import NamedTuple

from perfnb.model.check import Check


class Graph(NamedTuple):
    variant: str
    title: str
    html: str
    """Script-free, with inline styles and every user's text escaped. It fills the width that it is given."""
    remark: str


def flame_graphs(check: Check, *, most_bytes: int | None = None, search: str = "") -> list[Graph]:
    """One for each variant with stacks, then a differential one for each against the baseline."""
    return []


def flame_script() -> str:
    """JavaScript that adds zoom and search to every graph on a page."""
    return ""
