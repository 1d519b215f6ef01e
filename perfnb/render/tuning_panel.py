"""What the card says of a tuning run."""

from perfnb.model.check import Check
from perfnb.render.panel import Panel


def tuning_panel(check: Check) -> Panel | None:
    return None
