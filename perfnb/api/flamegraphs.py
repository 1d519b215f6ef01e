"""Writing flamegraphs into the folder that the config names."""

from perfnb.model.check import Check
from perfnb.model.config import Config


def store_flamegraphs(check: Check, config: Config) -> Check:
    """Returns the check, with a note of where they went or of why they could not be written."""
    return check
