"""State that perfnb cannot see, and so neither restores nor puts in a cache's key."""

import logging


class FromALibrary(logging.Filterer):
    """Hides a test's own function from the walk, which shares logging's objects as they are."""

    def __init__(self, function):
        self.function = function

    def __call__(self, *args):
        return self.function(*args)


_NOTES = {}
notes = FromALibrary(lambda: _NOTES)
"""Gives a dict that is empty at the start of each test."""
