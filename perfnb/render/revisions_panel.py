"""What the card says of a comparison of revisions."""

from perfnb.model.check import Check
from perfnb.render.panel import Panel


def revisions_panel(check: Check) -> Panel | None:
    return None
