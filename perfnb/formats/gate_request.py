"""What the gate tells the kernels that it starts, through their environment."""

import os

import msgspec

from perfnb.model.record import Record

VARIABLE = "PERFNB_GATE"


class GateRequest(Record, frozen=True):
    notebook: str
    config: str | None = None
    update: bool = False
    evidence: str | None = None
    """A file to which the kernel adds a line of evidence for each check, whether or not it is shown."""
    paired: bool = False
    """Whether this is one side of a comparison, which must read and write nothing of the project's."""

    def as_environment(self) -> dict[str, str]:
        return {VARIABLE: msgspec.json.encode(self).decode()}


def gate_request() -> GateRequest | None:
    """``None`` unless the gate started this process."""
    try:
        return msgspec.json.decode(os.environ.get(VARIABLE, ""), type=GateRequest)
    except msgspec.DecodeError:
        return None
