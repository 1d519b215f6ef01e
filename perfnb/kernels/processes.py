"""The two kinds of process that can run cells: a Jupyter kernel, and a plain interpreter."""

from __future__ import annotations

import json
import os
import re
import signal
import socket
import subprocess
from collections.abc import Mapping
from contextlib import suppress
from multiprocessing.connection import Connection
from pathlib import Path
from typing import IO, Any, Literal, NamedTuple, Protocol

from jupyter_client.kernelspec import KernelSpec, KernelSpecManager, NoSuchKernel
from jupyter_client.manager import KernelManager

from perfnb.model.errors import UsageError, choose

_COLOURS = re.compile(r"\x1b\[[0-9;]*m")
_CELL_FRAME = re.compile(r"^-*> *(\d+) ", re.MULTILINE)  # IPython's arrow, at the line that was running
_EXIT_SECONDS = 10

CellKind = Literal["cell", "script", "statement"]
"""A notebook's cell needs IPython. A script, which runs as ``__main__``, and a statement do without it."""


class Cell(NamedTuple):
    source: str
    label: str
    """Such as "cell 3"."""
    may_raise: bool = False
    own: bool = False
    """Whether it is the gate's own code, which leaves no history and runs even after a cell has raised."""
    number: int = 0
    """Its position in the notebook."""
    kind: CellKind = "cell"


class Raised(NamedTuple):
    type_name: str
    message: str
    line: int | None


class Launch(NamedTuple):
    folder: Path
    environment: Mapping[str, str]
    log: IO[bytes]
    descriptors: tuple[int, ...]
    """File descriptors for the process to inherit."""


class Process(Protocol):
    """A process that runs cells. It replies once when it has started, and once to each cell."""

    @property
    def replies(self) -> Any:
        """The socket or descriptor that can be read when a reply has come."""

    def start(self, launch: Launch) -> None: ...

    def execute(self, cell: Cell) -> None: ...

    def reply(self) -> Raised | None:
        """Read the next reply. Raises ``EOFError`` or ``ConnectionError`` if the process has gone."""

    def is_alive(self) -> bool: ...

    def interrupt(self) -> None: ...

    def stop(self, *, now: bool) -> None:
        """Stop the process after its exit handlers, or with ``now`` kill it and its children.

        Safe to repeat.
        """


class JupyterProcess:
    def __init__(self, kernel: str | None, python: str, sockets: str) -> None:
        # Prefer Unix sockets in a private folder: there is no port for other users to reach or to race for.
        is_private = os.name == "posix" and len(sockets) < 90
        self._manager = KernelManager(
            kernel_name=kernel or "perfnb",
            kernel_spec_manager=_specs(kernel, python),
            connection_file=os.path.join(sockets, "kernel.json"),
            **({"transport": "ipc", "ip": os.path.join(sockets, "k")} if is_private else {}),
        )
        self._client: Any = None

    @property
    def replies(self) -> Any:
        return self._client.shell_channel.socket

    def start(self, launch: Launch) -> None:
        self._manager.start_kernel(
            extra_arguments=["--HistoryManager.hist_file=:memory:"] * self._manager.ipykernel,
            cwd=str(launch.folder),
            env=dict(launch.environment),
            stdout=subprocess.DEVNULL,
            stderr=launch.log,
            **({"pass_fds": launch.descriptors} if launch.descriptors else {}),
        )
        # Only replies matter. With nobody subscribed, the kernel drops the cells' output.
        self._client = self._manager.client()
        self._client.kernel_info()

    def execute(self, cell: Cell) -> None:
        self._client.execute(
            cell.source, silent=cell.own, store_history=not cell.own, allow_stdin=False, stop_on_error=False
        )

    def reply(self) -> Raised | None:
        reply = self._client.shell_channel.get_msg()["content"]
        if reply["status"] == "ok":
            return None
        frame = _CELL_FRAME.search(_COLOURS.sub("", "\n".join(reply.get("traceback", ()))))
        return Raised(str(reply.get("ename")), str(reply.get("evalue", "")), int(frame[1]) if frame else None)

    def is_alive(self) -> bool:
        return self._manager.is_alive()

    def interrupt(self) -> None:
        self._manager.interrupt_kernel()

    def stop(self, *, now: bool) -> None:
        client, self._client = self._client, None
        if client:
            client.context.destroy(linger=0)
        if self._manager.has_kernel:
            self._manager.shutdown_kernel(now=now)
        self._manager.cleanup_resources()


class PlainProcess:
    """An interpreter without IPython or a running event loop, as scripts and tests expect."""

    def __init__(self, kernel: str | None, python: str, script_name: str) -> None:
        self._python = _specs(kernel, python).get_kernel_spec(kernel).argv[0] if kernel else python
        if kernel and not os.path.isabs(self._python):  # Jupyter reads a bare "python" as its own
            self._python = python if self._python.startswith("python") else self._python
        self._script_name = script_name
        self._process: subprocess.Popen[bytes] | None = None

    @property
    def replies(self) -> int:
        return self._link.fileno()

    def start(self, launch: Launch) -> None:
        if os.name != "posix":
            raise UsageError("a script without `# %%` cells can be run only on Linux or macOS")
        ours, theirs = socket.socketpair()
        with ours, theirs:
            server = f"__import__('perfnb.kernels.plain_server', fromlist=['_']).serve({theirs.fileno()})"
            self._process = subprocess.Popen(
                [self._python, "-P", "-c", server],
                cwd=launch.folder,
                env=launch.environment,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=launch.log,
                pass_fds=(theirs.fileno(), *launch.descriptors),
                start_new_session=True,
            )
            self._link: Connection[Any, Any] = Connection(ours.detach())
        self._script = str(launch.folder / self._script_name)

    def execute(self, cell: Cell) -> None:
        with suppress(ConnectionError):  # `reply` finds that it has gone
            order = cell.source, self._script if cell.kind == "script" else None
            self._link.send_bytes(json.dumps(order).encode())

    def reply(self) -> Raised | None:
        raised = json.loads(self._link.recv_bytes())
        return Raised(*raised) if raised else None

    def is_alive(self) -> bool:
        return self._process is not None and self._process.poll() is None

    def interrupt(self) -> None:
        if self._process:
            self._process.send_signal(signal.SIGINT)

    def stop(self, *, now: bool) -> None:
        process, self._process = self._process, None
        if process is None:
            return
        if not now:
            with suppress(ConnectionError, subprocess.TimeoutExpired):
                self._link.send_bytes(b"null")  # a forked child may keep a hang-up from showing
                process.wait(_EXIT_SECONDS)
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()
        self._link.close()


class _InterpreterSpecs(KernelSpecManager):
    python = ""

    def get_kernel_spec(self, kernel_name: str) -> KernelSpec:
        argv = [self.python, "-m", "ipykernel_launcher", "-f", "{connection_file}"]
        return KernelSpec(argv=argv, language="python", display_name="perfnb")


def _specs(kernel: str | None, python: str) -> KernelSpecManager:
    if not kernel:
        one = _InterpreterSpecs()
        one.python = python
        return one
    specs = KernelSpecManager()
    try:
        specs.get_kernel_spec(kernel)
    except NoSuchKernel:
        choose("kernel", kernel, specs.find_kernel_specs())
        raise UsageError(f"the kernel {kernel!r} cannot be started") from None
    return specs
