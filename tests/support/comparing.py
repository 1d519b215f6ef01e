"""Comparing two values as a check would, with no kernel."""

from perfnb.equivalence.equality import compare
from perfnb.equivalence.frozen import outputs_of
from perfnb.equivalence.numbers import Tolerance
from perfnb.equivalence.shapes import freeze
from perfnb.model.live_text import as_live


def outputs(old, new, **tolerance):
    return outputs_of(compare(freeze(old), freeze(new), "x", Tolerance(**tolerance)), "")


def difference(old, new, **tolerance):
    """What the live card would say, or ``None`` if the two are equal."""
    found = outputs(old, new, **tolerance)
    return None if found.state == "equal" else as_live(found.detail)
