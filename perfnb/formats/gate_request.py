"""What the gate tells the kernels that it starts, through their environment."""

import os

import msgspec

from perfnb.model.record import Record, from_message, to_message

VARIABLE = "PERFNB_GATE"


class GateRequest(Record, frozen=True):
    notebook: str
    config: str | None = None
    update: bool = False
    evidence: str | None = None
    """A file to which the kernel adds a line of evidence for each check, whether or not it is shown."""
    paired: bool = False
    """Whether this is one side of a comparison, which must read and write nothing of the project's."""
    select: str | None = None
    """The ``-k`` expression. A check that it leaves out runs once, and is not reported."""

    def as_environment(self) -> dict[str, str]:
        return {VARIABLE: to_message(self)}


def gate_request() -> GateRequest | None:
    """The gate's request to this process, or ``None`` if the gate did not start it."""
    try:
        return from_message(os.environ.get(VARIABLE, ""), GateRequest)
    except (ValueError, msgspec.ValidationError):
        return None
