"""Giving every variant the same numbers from the random generators that it makes without a seed."""

import os
import random
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from threading import get_ident

from perfnb import adapters
from perfnb.state.patching import Method, intercept

_SEED_BITS = 256


def new_seed() -> int:
    return random.SystemRandom().getrandbits(_SEED_BITS)


@contextmanager
def seeded_from(seed: int) -> Iterator[None]:
    """Inside, this thread's unseeded generators take their seeds from one stream, which ``seed`` starts."""
    stream, system, owner = random.Random(seed), random.SystemRandom(), _thread_and_process()

    def draw(bits: int) -> int:  # a forked worker must not repeat its siblings' numbers
        return (stream if _thread_and_process() == owner else system).getrandbits(bits)

    def seeding(original: Method) -> Method:
        return lambda self, a=None, version=2: original(self, draw(_SEED_BITS) if a is None else a, version)

    with ExitStack() as undo:
        intercept(undo, vars(random.Random)["seed"], seeding)
        for adapter in adapters.loaded():
            adapter.redirect_entropy(undo, draw)
        yield


def _thread_and_process() -> tuple[int, int]:
    return get_ident(), os.getpid()
