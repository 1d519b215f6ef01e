"""Leaving very large inputs uncopied, where the only real run stands and reruns can happen in a fork.

No safety rests on the guess that the code only reads them, or on their checksums: nothing is rerun in the
kernel without a copy. A wrong guess costs a fresh fork for each rerun.
"""

from perfnb import adapters
from perfnb.sandbox.walk import Walk
from perfnb.state.slots import Slot

MIN_BYTES = 2**28

_WRITERS = """
    out inplace copy overwrite_a overwrite_b overwrite_x overwrite_input sort partition fill fill_diagonal
    put putmask put_along_axis place copyto shuffle at readinto byteswap setflags flags ctypes
"""
"""Attributes and keywords through which code is apt to change an array."""


def stand_ins(walk: Walk, packages: set[str]) -> dict[int, Slot]:
    """By index, a slot that only watches each such input. ``packages`` are those that the code reaches."""
    large = {index: slot for index, slot in enumerate(walk.slots) if slot.nbytes >= MIN_BYTES}
    needs_kernel = any(not each.survives_fork and each.package in packages for each in adapters.loaded())
    if not large or needs_kernel or _may_write(walk):
        return {}
    return {index: found for index, slot in large.items() if (found := slot.stand_in())}


def _may_write(walk: Walk) -> bool:
    tuples = (item for code in walk.code.codes for item in code.co_consts if type(item) is tuple)
    keywords = {name for names in tuples for name in names if type(name) is str}
    named = {name.rpartition(".")[2] for name in walk.libraries} | walk.attributes - {"copy"}
    return walk.edits_in_place() or not (keywords | named).isdisjoint(_WRITERS.split())
