"""The helper's main loop: one traced run for each request, until its parent is done."""

from __future__ import annotations

from perfnb.collect.syscalls.helper import protocol, ptrace
from perfnb.collect.syscalls.helper.session import Session, Unavailable


def main() -> None:
    ptrace.die_with_parent()
    try:
        while True:
            session = Session(protocol.receive(0))
            session.attach()
            protocol.send(1, {})
            protocol.send(1, session.run())
    except (EOFError, BrokenPipeError):
        return
    except Unavailable as error:
        protocol.send(1, {"unavailable": str(error)})
    except OSError as error:
        protocol.send(1, {"errno": error.errno})
