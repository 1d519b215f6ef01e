"""The messages between the traced process and its helper.

Requests and replies are marshalled dicts on the helper's standard input and output; both ends run
the same interpreter. While it traces, the helper waits for stops and not for its pipe, so the traced
thread signals with markers: ``getpid`` calls whose unused argument registers carry a message.
"""

from __future__ import annotations

import marshal
import os

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, TypedDict

    class Layout(TypedDict):
        """Byte offsets into this interpreter's thread states and frames."""

        cframe: int | None
        current_frame: int
        native_id: int
        previous: int
        instruction: int

    class Kinds(TypedDict):
        """The model's families of calls, sent along since the helper has no site-packages to import them
        from.
        """

        small_bytes: int
        reads: frozenset[str]
        writes: frozenset[str]
        opens: frozenset[str]
        lookups: dict[str, int]
        sleeps: frozenset[str]

    class Request(TypedDict):
        pid: int
        tid: int
        skip_tids: list[int]
        skip_futexes: tuple[int, int]
        """A range of addresses whose futex calls are ignored."""
        worker_pids: list[int]
        limit: int
        layout: Layout | None
        thread_state: int
        spans: list[tuple[int, int, int]]
        console_fds: list[int]
        loop_fds: list[int]
        cache_dirs: list[str]
        kinds: Kinds
        settings: Any
        """The back end's own settings."""

    Repeat = tuple[int, int, str, int]
    """The line, the count, the subject and the amount."""

    class Cores(TypedDict):
        run_ns: int
        runnable_ns: int
        busy_threads: int
        busy_cpu_ns: int
        busy_delay_ns: int
        line: int

    Effect = tuple[str, str]
    """A kind from ``ptrace.effect_kinds``, and its subject: a path, a socket's name, a call, or ""."""

    class Files(TypedDict):
        """The fields of ``model.syscalls.FileUse``, and those of the trace on what was written."""

        written_bytes: int
        has_uncounted_writes: bool
        changed: list[str]
        appended: dict[str, int]
        read: list[str]
        looked_up: list[str]
        already_open: list[str]
        removed: list[str]
        is_complete: bool

    class Result(TypedDict):
        rows: list[tuple[int, str, int, int, int, int | None, int, int]]
        io_patterns: dict[str, list[Repeat]]
        cores: Cores | None
        resident_peaks: list[int]
        """For a command: each process's peak resident bytes, as it exited."""
        effects: list[tuple[int, Effect]]
        """The side effects, each with the first line that had it."""
        files: Files
        wrote_console: bool
        gap: str | None
        overhead_ns: int
        others_stops: dict[int, list[int]]
        import_ns: int
        backend: str
        streamed: int
        lost_events: int


MAGIC = 0x70657266_6E62  # "perfnb"
CALIBRATE, BEGIN, ANCHOR, END, BEGIN_AT_EXEC = range(5)
CALIBRATION_CALLS = 25
PR_SET_PTRACER = 0x59616D61

# A span maps a range of bytecode addresses to a line of the cell, or to one of these.
NO_LINE = 0
OWN_CODE = -1
IMPORT_CODE = -2
CONSOLE_CODE = -3


class Refusal(Exception):
    """Raised in the helper where it cannot trace as asked. The message is for the user."""


def send(fd: int, message: object) -> None:
    payload = marshal.dumps(message)  # type: ignore[arg-type]
    pending = memoryview(len(payload).to_bytes(4, "little") + payload)
    while pending:
        pending = pending[os.write(fd, pending) :]


def receive(fd: int) -> Any:
    return marshal.loads(_read_exactly(fd, int.from_bytes(_read_exactly(fd, 4), "little")))


def _read_exactly(fd: int, size: int) -> bytes:
    data = b""
    while len(data) < size:
        chunk = os.read(fd, size - len(data))
        if not chunk:
            raise EOFError
        data += chunk
    return data
