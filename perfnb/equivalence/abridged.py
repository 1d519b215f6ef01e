"""Finding results that are an array's or a frame's text with the middle left out."""

import re
from itertools import islice

from perfnb.state.nodes import Items, Keyed

_GAP = re.compile(
    r"""\[\s*(?:(?:'[^'\n]*',?|[^\s\[\]'][^\s\[\]]*)\s+){3}\.\.\.,?\s  # within an array's row
    | [\],]\n+[ ]*\.\.\.,?\n | ,\.\.\.,                                # between its rows, and in Arrow
    | \d[ ]rows[ ][x×][ ]\d+[ ]columns | Length:[ ]\d+,[ ]dtype        # pandas
    | [│┆][ ]…[ ] | \n\t…\n                                            # polars
    """,
    re.VERBOSE,
)
"""Narrow enough to pass over the dots in prose."""
_MAX_PARTS = 1000


def holds_abridged_text(frozen: object) -> bool:
    """Whether a frozen result, or one of its first parts, is such a text."""
    parts = [frozen]
    for part in parts:
        if isinstance(part, str) and ("..." in part or "…" in part) and _GAP.search(part):
            return True
        if isinstance(part, Items | Keyed):
            inner = part.items if isinstance(part, Items) else part.parts.values()
            parts += islice(inner, _MAX_PARTS - len(parts))
    return False
