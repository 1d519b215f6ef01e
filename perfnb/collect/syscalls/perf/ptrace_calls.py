"""The ptrace calls that only bursts need."""

from __future__ import annotations

import ctypes

from perfnb.collect.syscalls.ptrace import ptrace

CONTINUE = 7
_POKE_DATA, _SET_OPTIONS, _GET_SIGNAL_INFO = 5, 0x4200, 0x4202
_TRACE_EXIT = 0x40
_FROM_A_DESCRIPTOR = (1, -5)  # POLL_IN and SI_SIGIO


def write_word(tid: int, address: int, word: int) -> None:
    ptrace.call(_POKE_DATA, tid, address, word)


def watch_exit(tid: int, on: bool) -> None:
    ptrace.call(_SET_OPTIONS, tid, 0, ptrace.OPTIONS | _TRACE_EXIT * on)


def signal_is_from_a_descriptor(tid: int) -> bool:
    details = (ctypes.c_int * 32)()
    was_read = ptrace.call(_GET_SIGNAL_INFO, tid, 0, ctypes.addressof(details)) == 0
    return was_read and details[2] in _FROM_A_DESCRIPTOR
