"""Text files as other settings of a writer leave them."""

import pytest

from perfnb.equivalence.files import compare_files
from perfnb.equivalence.numbers import Tolerance
from perfnb.equivalence.written import Written
from perfnb.model.options import Options


def compared(old, new):
    files = ([Written("out.csv", data=text.encode())] for text in (old, new))
    return compare_files(*files, "a", Tolerance.of(Options()))


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ("id,x\n1,0.3\n", "\ufeffid,x\r\n1,0.3\r\n", "equal"),
        ("id;x\n1;0.3\n", "id;x\n1;0.30000000000000004\n", "equal"),
        ("id;x\n1;0.3\n", "id;x\n1;0.4\n", "different"),
        ("id,x\n1,0.3\n", "id;x\n1;0.3\n", "unchecked"),
    ],
    ids=["byte order mark", "semicolons and rounding", "semicolons and a change", "another separator"],
)
def test_spellings(old, new, expected):
    assert compared(old, new).state == expected


def test_an_empty_file_has_no_rows():
    assert "is 0, not 1" in compared("id,x\n1,0.3\n", "").detail
