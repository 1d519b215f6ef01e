"""Cutting a card down to what a notebook's output should hold. The HTML report has it all."""

from collections.abc import Sequence
from typing import TypeVar

from msgspec.structs import replace

from perfnb.model.check import Finding
from perfnb.render.panel import HeatMap
from perfnb.render.table import Table
from perfnb.render.wording import clipped
from perfnb.report.card import Card

T = TypeVar("T")

FULL_ROOM = 24
_MAX_CHARACTERS, _MAX_CELL_CHARACTERS = 1200, 160


def abridged(card: Card, room: int = FULL_ROOM) -> Card:
    """Shorten each of a card's lists to about ``room`` items, and note what was left out."""
    left_out: list[str] = []

    def first(items: Sequence[T], most: int, noun: str) -> list[T]:
        most = max(1, most)
        if len(items) > most:
            left_out.append(f"{len(items) - most:,} of {len(items):,} {noun}")
        return list(items[:most])

    def findings(items: Sequence[Finding], noun: str) -> list[Finding]:
        return [
            replace(each, message=clipped(each.message, _MAX_CHARACTERS))
            for each in first(items, max(room, 12), noun)
        ]

    def first_rows(table: Table, noun: str) -> Table:
        return table._replace(rows=first(table.rows, room, noun))

    def lines(items: Sequence[str], noun: str) -> list[str]:
        return [clipped(text, _MAX_CHARACTERS) for text in first(items, max(room, 8), noun)]

    gpu = card.gpu and card.gpu._replace(
        figures=first_rows(card.gpu.figures, "GPU rows"),
        details=first(card.gpu.details, room // 4, "GPU details"),
    )
    calls = first(sorted(card.calls, key=lambda table: not table.folded)[::-1], room // 4, "syscall tables")
    main_rows = min(FULL_ROOM // 2, 3 * room)  # the last to shrink, since they are the answer
    short = card._replace(
        name=clipped(card.name, _MAX_CELL_CHARACTERS),
        headline=clipped(card.headline, _MAX_CHARACTERS),
        problems=findings(card.problems, "findings"),
        passed=findings(card.passed, "passes"),
        notes=lines(card.notes, "notes"),
        variants=first_rows(card.variants, "variants"),
        calls=[each for each in card.calls if any(each is kept for kept in calls)],
        gpu=gpu,
        advice=first(card.advice, room // 4, "pieces of advice"),
        lines=first(card.lines, max(room // 4, min(room, 2)), "tables of lines"),
        method=lines(card.method, "lines on method"),
        tables=[short_table(table, room if table.folded else main_rows) for table in card.tables],
        pictures=first(
            [each for each in card.pictures if not isinstance(each, HeatMap) or _tiles(each) <= room * 12],
            room // 8,
            "charts",
        ),
    )
    if any(isinstance(each, HeatMap) and _tiles(each) > room * 12 for each in card.pictures):
        left_out.append("a large heat map")
    if left_out:
        short.notes.append(f"Left out here: {', '.join(left_out)}. An exported report has them.")
    return short


def short_table(table: Table, max_rows: int) -> Table:
    rows = [[clipped(text, _MAX_CELL_CHARACTERS) for text in row] for row in table.rows[: max(1, max_rows)]]
    more = f"The first {len(rows)} of {len(table.rows):,} rows." if len(rows) < len(table.rows) else ""
    return table._replace(rows=rows, remark=f"{more} {table.remark}".strip())


def _tiles(heat: HeatMap) -> int:
    return len(heat.rows) * len(heat.columns)
