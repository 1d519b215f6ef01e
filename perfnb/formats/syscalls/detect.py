"""Telling by its content which kind of syscall trace a text holds, and reading it."""

from perfnb.formats.syscalls.refusal import why_no_trace
from perfnb.interop.captured_text import plain
from perfnb.interop.renacer import read_renacer
from perfnb.interop.strace_summary import read_summary
from perfnb.model.errors import FormatError
from perfnb.model.syscalls import SyscallTrace

MAX_CHARACTERS = 256 * 10**6


def parse_syscall_trace(text: str) -> SyscallTrace:
    """Read renacer-json-v1 or a summary table, or raise a ``FormatError`` that names the cause."""
    if len(text) > MAX_CHARACTERS:
        raise FormatError(
            f"the file is over the limit of {MAX_CHARACTERS:,} characters for a syscall trace; "
            "record a summary with -c"
        )
    text = plain(text)
    # Where renacer wrote both, the JSON says more.
    trace = read_renacer(text) or read_summary(text)
    if trace is None:
        raise FormatError(why_no_trace(text))
    return trace
