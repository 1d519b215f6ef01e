"""One kernel of a process pair, as the gate sees it."""

from __future__ import annotations

import re
import socket
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from pathlib import Path

from perfnb.formats.gate_request import GateRequest
from perfnb.kernels.kernel import Cell, Kernel, KernelSettings
from perfnb.model.check import Check
from perfnb.revisions import protocol
from perfnb.revisions.side import Side

Key = tuple[str, int]
"""A check's name, and how many of that name came before it."""

_CALL = "__import__('importlib').import_module('perfnb.revisions.kernel_server').{}"
# Such a notebook may read its checks' own samples, which a paired kernel otherwise does not take.
_KEEPS_REPORTS = re.compile(r"%perfcheck\b.*\s(-o|--export)|%perf(tune|report)|\b(import|from)\b.*\bperfnb\b")


def by_key(checks: Iterable[Check]) -> dict[Key, Check]:
    counts: Counter[str] = Counter()
    found = {}
    for check in checks:
        found[check.name, counts[check.name]] = check
        counts[check.name] += 1
    return found


class KernelClient:
    """Drives one kernel. It runs only inside ``tell`` and ``seek``, so a pair never disturb each other."""

    def __init__(self, side: Side, notebook: Path, settings: KernelSettings) -> None:
        self.side = side
        self.kernel = Kernel(GateRequest(str(notebook), paired=True), settings)
        self.arrivals: list[Key] = []
        self.loaded: protocol.Loaded | None = None
        self.said: protocol.Message | None = None
        """The kernel's last message, if the kernel waits for an answer to it."""
        self.estimates: dict[str, float] = {}
        """By variant of the check that it is ready to sample: the seconds of one run."""
        self._link: protocol.Link | None = None

    def start(self, cells: Sequence[Cell]) -> None:
        ours, theirs = socket.socketpair()
        self._link = protocol.Link(ours.detach())
        with theirs:
            self.kernel.start((theirs.fileno(),), cells=cells)
            keeps_reports = any(_KEEPS_REPORTS.search(cell.source) for cell in cells)
            joining = ascii((theirs.fileno(), str(self.side.folder), keeps_reports))
        self.kernel.queue([Cell(_CALL.format(f"connect{joining}"), "joining the comparison", own=True)])
        self._cells = [*cells, Cell(_CALL.format("send_loaded()"), "listing its modules", own=True)]

    def wait_until_ready(self) -> None:
        self.kernel.advance()
        self.kernel.queue(self._cells)

    def seek(self, wanted: Collection[Key]) -> Key | None:
        """Run up to the next of those checks, or to the notebook's end."""
        while said := self.tell(protocol.Proceed()):
            if isinstance(said, protocol.Arrived):
                self.kernel.collect()
                key = said.name, sum(name == said.name for name, _ in by_key(self.kernel.checks))
                self.arrivals.append(key)
                if key in wanted:
                    return key
        return None

    def finish_check(self) -> None:
        while self.said is not None and not isinstance(self.said, protocol.Finished):
            self.tell(protocol.Proceed())

    def tell(self, order: protocol.Message) -> protocol.Message | None:
        """Send an order and return the answer, or ``None`` once the notebook has ended."""
        waits, self.said = self.said is not None, None
        try:
            if waits and self._link:
                self._link.send(order)
            while self._link and self.kernel.advance(self._link.descriptor):
                said = self._link.receive()
                if isinstance(said, protocol.Ready):
                    self.estimates = said.estimates
                if not isinstance(said, protocol.Loaded):
                    self.said = said
                    return said
                self.loaded = said
        except (EOFError, ConnectionError):
            self._hang_up()
        self.kernel.advance()
        return None

    def close(self) -> None:
        try:
            self.kernel.close()
        finally:
            self._hang_up()

    def _hang_up(self) -> None:
        link, self._link = self._link, None
        if link:
            link.close()
