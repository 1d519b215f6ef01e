"""The rules about loops that repeat something slow."""

from collections.abc import Iterator

from perfnb.judge.advice.context import AdviceContext, AdviceHit, sized

MIN_ROWS = 100
MIN_ELEMENTS = 1000
MIN_SEARCHED = 200

_ROW_WORDS = {
    "row iteration": "loops over {} row by row",
    "row apply": "calls a function for each row of {}",
    "row indexing": "indexes {} one row at a time",
}


def row_loop(context: AdviceContext) -> Iterator[AdviceHit]:
    for row, each, cost in context.slow_loops(
        "row iteration", "row apply", "row indexing", min_length=MIN_ROWS
    ):
        what = _ROW_WORDS[each.kind].format(sized(each, "rows"))
        yield AdviceHit(row, what, cost, each.remedy or "compute on whole columns")


def element_loop(context: AdviceContext) -> Iterator[AdviceHit]:
    for row, each, cost in context.slow_loops("element loop", min_length=MIN_ELEMENTS):
        what = f"loops in Python over {sized(each, 'elements')}"
        yield AdviceHit(row, what, cost, each.remedy or "compute on the whole array")


def growth_in_loop(context: AdviceContext) -> Iterator[AdviceHit]:
    for row, each, cost in context.slow_loops("growth"):
        what = f"copies all of `{each.subject}` each time that it adds to it"
        yield AdviceHit(row, what, cost, each.remedy or "add to a list in place, with append() or extend()")


def list_search(context: AdviceContext) -> Iterator[AdviceHit]:
    for row, each, cost in context.slow_loops("list search", min_length=MIN_SEARCHED):
        what = f"searches {sized(each, 'items')} from its start, again and again"
        yield AdviceHit(
            row, what, cost, each.remedy or "keep the items in a set, or their positions in a dict"
        )
