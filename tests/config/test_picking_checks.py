"""Naming checks: in -k, and in the config's thresholds."""

import pytest

from perfnb import FormatError, UsageError
from perfnb.formats.config.finding import config_for
from perfnb.model.selection import is_selected

NAMES = ("load csv", "load[json-2]", "train")


@pytest.mark.parametrize(
    ("expression", "picked"),
    [
        ("LOAD", [0, 1]),
        ("[json-2]", [1]),
        ("train or load and csv", [0, 2]),
        ("not (csv or train)", [1]),
        ("not csv and not not load", [1]),
    ],
)
def test_k(expression, picked):
    assert [index for index, name in enumerate(NAMES) if is_selected(name, expression)] == picked


@pytest.mark.parametrize("expression", ["", "a b", "a or", "(a", "a)", "not", "(" * 5000])
def test_a_bad_k(expression):
    with pytest.raises(UsageError, match="-k"):
        is_selected("a", expression)


def test_the_most_exact_threshold_wins(tmp_path):
    (tmp_path / "perfnb.toml").write_text(
        "[regression]\ntime_threshold_percent = 5\n[regression.checks]\n"
        '"t*" = { time_threshold_percent = 20, syscall_threshold_percent = 30 }\n'
        '"t[a*" = { time_threshold_percent = 40 }\n"t[a]" = { time_threshold_percent = 0 }'
    )
    configs = map(config_for(tmp_path, None).for_check, ("other", "ta", "t[ab]", "t[a]"))
    found = [(each.time_threshold, each.count_threshold) for each in configs]
    assert found == [(0.05, None), (0.2, 0.3), (0.4, 0.3), (0, 0.3)]


@pytest.mark.parametrize(
    ("entry", "said"),
    [
        ("5", "a table, such as"),
        ("{}", "it needs time_threshold_percent"),
        ("{ time_treshold_percent = 1 }", "did you mean"),
        ("{ time_threshold_percent = -1 }", "a number from 0"),
    ],
)
def test_a_bad_threshold(tmp_path, entry, said):
    (tmp_path / "perfnb.toml").write_text(f"[regression.checks]\nload = {entry}")
    with pytest.raises(FormatError, match=f"regression.checks.load.*{said}"):
        config_for(tmp_path, None)
