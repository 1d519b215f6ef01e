"""The helper's main loop: one traced run for each request, until its parent is done."""

from __future__ import annotations

from perfnb.collect.syscalls import protocol
from perfnb.collect.syscalls.ptrace import ptrace
from perfnb.collect.syscalls.ptrace.session import Session


def main(session_type: type[Session] = Session) -> None:
    ptrace.die_with_parent()
    try:
        while True:
            session = session_type(protocol.receive(0))
            session.attach()
            protocol.send(1, {})
            protocol.send(1, session.run())
    except (EOFError, BrokenPipeError):
        return
    except protocol.Refusal as error:
        protocol.send(1, {"refusal": str(error)})
    except OSError as error:
        protocol.send(1, {"errno": error.errno})
