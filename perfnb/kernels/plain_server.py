"""What a ``PlainProcess`` runs: it executes the gate's code, and says what that raised."""

import json
import linecache
import os
import sys
from contextlib import suppress
from multiprocessing.connection import Connection
from traceback import walk_tb
from typing import Any


def serve(descriptor: int) -> None:
    os.set_inheritable(descriptor, False)
    pid, raised = os.getpid(), None
    link: Connection[Any, Any] = Connection(descriptor)
    with suppress(EOFError, ConnectionError):
        while True:
            link.send_bytes(json.dumps(raised).encode())
            if (order := json.loads(link.recv_bytes())) is None:
                return
            source, script = order
            try:
                raised = None
                if script:
                    _run_as_main(source, script)
                else:
                    exec(source, {})
            except BaseException as error:
                if os.getpid() != pid:
                    raise
                if not (isinstance(error, SystemExit) and error.code in (None, 0)):
                    raised = type(error).__name__, str(error), _line_in(script, error)
            if os.getpid() != pid:  # a child that the script forked ends with the script
                return


def _run_as_main(source: str, script: str) -> None:
    """Run source as ``python script.py`` would. It is passed in, since the file may be another revision's."""
    sys.argv[:] = [script]
    sys.path.insert(0, os.path.dirname(script))
    linecache.cache[script] = len(source), None, source.splitlines(keepends=True), script
    namespace = vars(sys.modules["__main__"])
    namespace["__file__"] = script
    exec(compile(source, script, "exec", dont_inherit=True), namespace)


def _line_in(script: str | None, error: BaseException) -> int | None:
    lines = (line for frame, line in walk_tb(error.__traceback__) if frame.f_code.co_filename == script)
    return next(lines, None)
