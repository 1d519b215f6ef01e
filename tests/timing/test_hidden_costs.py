"""Nothing is green only because reruns are silent, or because an earlier check has warmed a cache."""

import pytest

SLOW = "import functools\ndef slow(n): time.sleep(0.02); return n"
MEMOS = {
    "functools": "fast = functools.cache(slow)",
    "a dict": "memo = {}\ndef fast(n):\n    if n not in memo: memo[n] = slow(n)\n    return memo[n]",
}
LOUD = {
    "flushes": "for i in range(8): print('', end='', flush=True)",
    "logs": "for i in range(8): log.warning('step')",
    "displays": "for i in range(8): display(None)",
}
LOGGER = "import logging; log = logging.Logger('loud'); log.addHandler(logging.StreamHandler())"


def compare(kernel, old, new, flags="", setup=""):
    reply = kernel.ok(f"%%perfcheck {flags}\n{setup}\n# variant: a\n{old}\n# variant: b\n{new}")
    return reply.report.evidence.checks[0]


def statuses(check):
    return {each.rule: each.status for each in check.findings}


@pytest.mark.parametrize("memo", MEMOS)
def test_running_a_check_again_wins_no_claim_from_the_cache_that_it_filled(kernel, memo):
    kernel.ok(f"{SLOW}\n{MEMOS[memo]}")
    cells = "out = slow(3)", "out = fast(3)", "--expect faster --margin 50% --warn"
    assert statuses(compare(kernel, *cells))["expect faster"] != "pass"
    for _ in range(2):
        again = compare(kernel, *cells)
        assert statuses(again)["expect faster"] == "inconclusive"
        assert again.measurement.variants[1].warm_cache.from_earlier_check
    assert statuses(compare(kernel, *cells, setup="fast(3)"))["expect faster"] == "pass"


def test_an_earlier_check_is_forgotten_once_the_function_has_changed(kernel):
    kernel.ok(f"{SLOW}\nfast = functools.cache(slow)\ndef outer(): return fast(4)")
    assert kernel.ok("%%perfcheck\nouter()").measurement.variants[0].warm_cache
    kernel.ok("def fast(n): return n")
    assert not kernel.ok("%%perfcheck\nouter()").measurement.variants[0].warm_cache


@pytest.mark.parametrize("kind", LOUD)
def test_a_budget_does_not_pass_on_silence_alone(kernel, kind):
    kernel.ok(LOGGER)
    flags = "--no-compare --margin 50% --budget time<20ms --budget time<9min"
    reply = kernel.ok(
        f"%%perfcheck {flags}\n# variant: a\npass\n# variant: b\n{LOUD[kind]}\n# variant: c\npass"
    )
    found = {each.rule: each for each in reply.report.evidence.checks[0].findings if each.variant == "b"}
    assert found["budget time<20ms"].status != "pass" and found["budget time<9min"].status == "pass"
    assert reply.measurement.variants[1].printing_seconds >= 0.04


def test_a_rewrite_that_prints_more_is_not_faster_by_that(kernel):
    old, new = "time.sleep(0.002); out = 1", "for i in range(99): print('', end='', flush=True)\nout = 1"
    assert statuses(compare(kernel, old, new))["printing"] == "inconclusive"
    assert statuses(compare(kernel, old, new, "--expect faster"))["expect faster"] == "inconclusive"


def test_printing_that_both_variants_do_leaves_the_verdict(kernel):
    check = compare(
        kernel, "time.sleep(0.01); print(1, flush=True)", "print(1, flush=True)", "--expect faster"
    )
    assert statuses(check)["expect faster"] == "pass"
