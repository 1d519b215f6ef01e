"""Reading the limit on a notebook cell's time."""

from perfnb.model.errors import UsageError
from perfnb.model.units import parse_quantity


def timeout_seconds(text: str) -> float | None:
    """Parse a cell timeout. A bare number is seconds, as it is for other notebook runners."""
    try:
        return parse_quantity(text + "s" * text[-1:].isdigit(), "seconds") or None
    except UsageError as error:
        raise UsageError(f"--timeout: {error}") from None
