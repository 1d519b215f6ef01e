"""Reasons are records, and their wording decides nothing."""

import pytest

from perfnb.model.reasons import Kind, Reason, because, quoted
from perfnb.render.reasons import explain


@pytest.mark.parametrize("kind", Kind)
def test_every_kind_has_its_words(kind):
    text = explain(Reason(kind, "x", "y", 3, 2000, 1000, (quoted("z"),)))
    assert text and "{" not in text


def test_users_text_stays_text():
    cause = Reason(Kind.RESTORE_FAILED, "{subject}", "{0} %s")
    assert explain(because(Kind.NEEDS_REPEAT, cause, Reason(Kind.FORKED))) == (
        "it changed `{subject}` for good ({0} %s); it forked; --repeat reruns it anyway"
    )


def test_amounts_get_their_units():
    assert "would take 2.00 MB, over the limit of 500 kB" in explain(
        Reason(Kind.INPUTS_TOO_LARGE, amount=2e6, limit=5e5)
    )
