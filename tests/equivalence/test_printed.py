"""Printed text is compared by its words and numbers."""

from hypothesis import given
from hypothesis import strategies as st

from perfnb.equivalence.numbers import Tolerance
from perfnb.equivalence.printed import likeness, tokens


def compared(old, new):
    return likeness(tokens(old), tokens(new), Tolerance())


@given(st.text())
def test_any_text_is_the_same_as_itself(text):
    assert compared(text, text) == "same"


@given(st.lists(st.integers(-(10**15), 10**15), min_size=1))
def test_layout_does_not_count_but_each_whole_number_does(numbers):
    assert compared(str(numbers), "  ".join(f"{each}.0" for each in numbers)) == "same"
    assert compared(str(numbers), str([*numbers[:-1], numbers[-1] + 1])) == "other numbers"


def test_rounding_durations_and_progress_bars_do_not_count():
    assert compared(f"mean {0.1 + 0.2}\ntook 12.5 ms\n\r10%\r20%\n", "mean 0.3\ntook 3 s\n") == "same"
    assert compared("best: ann", "best: bob") == "other text"
