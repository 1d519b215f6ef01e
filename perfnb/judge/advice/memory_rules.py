"""The rules about how much is allocated, and in what form."""

from collections.abc import Iterator

from perfnb.judge.advice.context import LARGE_BYTES, AdviceContext, AdviceHit, sized

MIN_GC_SECONDS = 0.05
MIN_SCAN_SECONDS = 0.02
MIN_OBJECTS = 10_000

_GC_FIX = (
    "keep the data in arrays or columns instead of a list, dict or object for each item; or call "
    "gc.disable() while building them, and gc.freeze() after. Move any gc.collect() out of loops"
)


def garbage_collection(context: AdviceContext) -> Iterator[AdviceHit]:
    for row in context.profile.rows:
        if cost := context.time_cost(row.gc_seconds, MIN_GC_SECONDS):
            yield AdviceHit(row, "sets off the garbage collector", cost, _GC_FIX)


def large_copy(context: AdviceContext) -> Iterator[AdviceHit]:
    for row, each in context.patterns("copy"):
        is_large = (each.bytes or 0) >= LARGE_BYTES
        if cost := context.memory_cost(row, each) or (is_large and context.time_cost(each.seconds)):
            fix = (
                each.remedy
                or "copy only the part that changes, or work in place if the original is not needed"
            )
            yield AdviceHit(row, f"copies all of `{each.subject}`", cost, fix)


def object_column(context: AdviceContext) -> Iterator[AdviceHit]:
    for row, each in context.patterns("object numbers", "object strings", min_length=MIN_OBJECTS):
        values = "numbers" if each.kind == "object numbers" else "strings"
        if each.bytes is None:
            verb, cost = "goes through", context.time_cost(each.seconds, MIN_SCAN_SECONDS)
        else:
            verb, cost = "makes", context.memory_cost(row, each)
        if cost:
            what = f"{verb} {sized(each, 'rows')}, which holds {values} as Python objects"
            yield AdviceHit(row, what, cost, each.remedy or f"convert it to a native type for {values}")
