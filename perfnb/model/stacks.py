"""Sampled call stacks, from which flamegraphs are drawn."""

from perfnb.model.record import Record


class LineTime(Record, frozen=True):
    """The samples whose innermost line of the checked code was ``line``."""

    line: int
    running: int
    waiting: int


class Profile(Record, frozen=True):
    lines: tuple[LineTime, ...]
