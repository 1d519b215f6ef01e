"""What the gate and a paired kernel say to each other.

At each check the kernel says ``Arrived`` and waits. After ``Run`` it makes the first runs and says
``Ran``. After ``Collect`` it writes its results, makes the traced reruns, and says ``Ready``, unless the
check runs once. It answers each ``Take`` with ``Timed``, and each ``SampleLines`` with ``Lines``,
until it hears ``Proceed``. However the check ends, it says ``Finished``, and waits for ``Proceed`` again.
At the notebook's end it says ``Loaded``.
"""

from __future__ import annotations

from multiprocessing.connection import Connection
from typing import Any

import msgspec

from perfnb.model.lines import LineProfile
from perfnb.model.record import from_message, to_message
from perfnb.timing.runner import Timing


class Message(msgspec.Struct, frozen=True, tag=True):
    pass


class Arrived(Message, frozen=True):
    name: str


class Run(Message, frozen=True):
    once: bool
    """Whether to make one untraced run, and no rerun."""
    reran: bool
    """Whether the usual run had time for reruns."""


class Proceed(Message, frozen=True):
    """The order to continue without the gate."""


class Ran(Message, frozen=True):
    changed: dict[str, list[str]]
    """For each of the check's own variants: the inputs that it changed in place."""
    lost_share: float | None
    """The share of the first runs that went to other processes."""


class Collect(Message, frozen=True):
    changed: list[str]
    """The inputs that either side changed in place. Leaving one unchanged counts as a result too."""
    path: str
    compare: tuple[str, ...]
    no_compare: bool
    """Whether to skip the results. The working tree's cell decides, for the baseline too."""


class Ready(Message, frozen=True):
    estimates: dict[str, float]


class Take(Message, frozen=True):
    variant: str
    runs: int
    warm_ups: int
    core: int | None
    idle_seconds: float
    """The CPU time to use up between the warm-up and the sample."""


class Timed(Message, frozen=True):
    timing: Timing
    core: int | None


class SampleLines(Message, frozen=True):
    variant: str


class Lines(Message, frozen=True):
    profile: LineProfile | None


class Finished(Message, frozen=True):
    pass


class Loaded(Message, frozen=True):
    """The files that a kernel loaded. Paths are bytes, since they may not be valid text."""

    modules: list[bytes]
    libraries: list[bytes]
    """Every file that is mapped as code."""
    executable: bytes
    environments: list[bytes]
    """Folders that belong to the interpreter or to perfnb, wherever they lie."""
    installed: list[bytes]
    """Modules of the repository's own packages that came from an installed copy."""


_ANY: Any = (
    Arrived | Run | Proceed | Ran | Collect | Ready | Take | Timed | SampleLines | Lines | Finished | Loaded
)


class Link:
    """One end of the socket between them. It raises ``EOFError`` or ``OSError`` once the other has gone."""

    def __init__(self, descriptor: int) -> None:
        self.descriptor = descriptor
        self._connection: Connection[Any, Any] = Connection(descriptor)

    def send(self, message: Message) -> None:
        self._connection.send_bytes(to_message(message).encode())

    def receive(self) -> Message:
        message: Message = from_message(self._connection.recv_bytes(), _ANY)
        return message

    def close(self) -> None:
        self._connection.close()
