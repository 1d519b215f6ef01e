"""What the card says of a table of cases, or a sweep."""

from perfnb.model.check import Check
from perfnb.render.panel import Panel


def cases_panel(check: Check) -> Panel | None:
    return None
