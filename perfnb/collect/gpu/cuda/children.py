"""Running work that creates a CUDA context in a process of its own, which may crash or hang."""

import os
import signal
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import TypeVar

from perfnb.model.errors import PerfnbError
from perfnb.model.record import from_message, to_message

T = TypeVar("T")


class ChildFailed(PerfnbError):
    """The child process failed. The message is a clause, such as "crashed with SIGSEGV"."""


def ask_child(module: str, arguments: list[str], answer: type[T], timeout_seconds: float) -> T:
    """Run a module that ends by calling :func:`reply`."""
    # The same path as ours, so that it finds this perfnb and the same libraries.
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))}
    with tempfile.TemporaryDirectory(prefix="perfnb-") as folder:
        path = Path(folder, "answer.json")  # not standard output, where drivers and libraries also write
        command = [sys.executable, "-P", "-m", module, *arguments, str(path)]
        try:
            child = subprocess.run(
                command,
                env=environment,
                stdin=subprocess.DEVNULL,
                capture_output=True,
                timeout=timeout_seconds,
            )
        except subprocess.TimeoutExpired:
            raise ChildFailed(f"did not finish within {timeout_seconds:g} s") from None
        except OSError as error:
            raise ChildFailed(f"could not be started ({error})") from None
        if child.returncode < 0:
            raise ChildFailed(f"crashed ({signal.strsignal(-child.returncode)})")
        if child.returncode or not path.exists():
            last = child.stderr.decode(errors="replace").strip().rpartition("\n")[2]
            raise ChildFailed(f"failed ({last or f'exit status {child.returncode}'})")
        return from_message(path.read_bytes(), answer)


def reply(answer: object) -> None:
    Path(sys.argv[-1]).write_text(to_message(answer))
