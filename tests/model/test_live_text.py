"""Marked text reaches the live card, and nothing that is stored."""

import random

from perfnb.model.check import Finding
from perfnb.model.live_text import as_live, as_stored, live_only
from perfnb.model.record import from_message, printable, printable_json, printable_live, to_message

SENTENCE = f"row 3 has {live_only('SECRET', 'a string')}, in é{live_only(' (SECRET)')}."


def test_a_sentence_has_two_readings():
    assert as_live(SENTENCE) == "row 3 has SECRET, in é (SECRET)."
    assert as_stored(SENTENCE) == "row 3 has a string, in é."


def test_a_record_keeps_both_readings_between_processes():
    finding = from_message(to_message(Finding("outputs", "fail", SENTENCE)), Finding)
    assert printable_live(finding).message == as_live(SENTENCE)
    assert printable(finding).message == as_stored(SENTENCE)
    assert b"SECRET" not in printable_json(finding)


def test_a_sentence_that_was_cut_at_one_end_gives_nothing_away():
    for place in range(len(SENTENCE)):
        for part in (SENTENCE[:place], SENTENCE[place:]):
            assert not set("SECRT") & set(as_stored(part))
            as_live(part).encode()
            as_stored(part).encode()


def test_no_text_can_end_its_own_marking():
    rng = random.Random(0)
    pieces = ["S", "\n", "\udce9", *live_only("S"), live_only("S", "S")]
    for _ in range(500):
        text = "".join(rng.choices(pieces, k=rng.randrange(8)))
        assert as_stored(f"a{live_only(text, 'b')}c") == "abc"
