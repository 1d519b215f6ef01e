"""The English for a difference between two results. The baseline's side comes second: "x is 5, not 4"."""

from perfnb.model.difference import Difference, Example, Mismatch
from perfnb.model.live_text import live_only

_WORDING = {
    Mismatch.LENGTH: "{place} has length {new}, not {old}",
    Mismatch.SHAPE: "{place} has shape {new}, not {old}",
    Mismatch.ROWS: "the number of rows in {place} is {new}, not {old}",
    Mismatch.ROW_ORDER: "{place} has the same rows in another order",
    Mismatch.ITEM_ORDER: "{place} has the same items in another order",
    Mismatch.KEY_ORDER: "{place} has the same keys in another order",
    Mismatch.COLUMN_ORDER: "{place} has the same columns in another order",
    Mismatch.INDEX: "{place} has the same values under other labels",
    Mismatch.KEYS_IN_INDEX: "{place} has its keys in the index on one side, and in columns on the other",
    Mismatch.DTYPE: "{place} holds {new}, not {old}",
    Mismatch.TIME_ZONE: "{place} is in the time zone {new}, not {old}",
}
# These show the user's data: the rest of the sentence on the live card, and in a stored file.
_WITH_DATA = {
    Mismatch.VALUE: (" is {new}, not {old}", " differs"),
    Mismatch.FIELDS: (" has the fields {new}, not {old}", " has other fields"),
    Mismatch.LACKS: (" lacks the {noun} {old}", " lacks one {noun}"),
    Mismatch.EXTRA: (" has the extra {noun} {new}", " has an extra {noun}"),
    Mismatch.INDEX_NAME: (" names its index {new}, not {old}", " names its index differently"),
    Mismatch.CATEGORIES: (" orders its categories {new}, not {old}", " orders its categories differently"),
}


def describe(difference: Difference) -> str:
    examples, count, aspects = difference.examples, difference.count, difference.aspects
    if aspects:
        subject = " and ".join(filter(None, (", ".join(aspects[:-1]), aspects[-1])))
        return (
            f"only the {subject} differ{'s' * (len(aspects) == 1)}: "
            f"{'; '.join(map(describe_example, examples))}. --ignore {','.join(aspects)} accepts that"
        )
    if count == 1 and difference.total in (None, 1):
        return describe_example(examples[0])
    more = "; …" * (count > len(examples))
    if difference.total is None:
        return f"{count:,} differences: {'; '.join(map(describe_example, examples))}{more}"
    listed = "; ".join(each.place + live_only(f" is {each.new}, not {each.old}") for each in examples)
    return f"{count:,} of {difference.total:,} values differ{'s' * (count == 1)}: {listed}{more}"


def describe_example(example: Example) -> str:
    fields = {"place": example.place, "new": example.new, "old": example.old, "noun": example.noun}
    if example.mismatch is Mismatch.TYPE:
        new, old = (f"{'an' if noun[0] in 'aeioAEIO' else 'a'} {noun}" for noun in (example.new, example.old))
        return f"{example.place} is {new}, not {old}"
    if example.mismatch in _WORDING:
        return _WORDING[example.mismatch].format(**fields)
    live, stored = _WITH_DATA[example.mismatch]
    return example.place + live_only(live.format(**fields), stored.format(**fields))
