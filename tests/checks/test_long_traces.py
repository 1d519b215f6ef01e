"""Past the trace limit, side effects may go unseen. So reruns happen where none can last."""

import pytest

FLAGS = "--trace-limit 300 --max-time 3s --margin 50%"
CALLS = "for _ in range(1000): os.getppid()"


@pytest.fixture(autouse=True)
def _needs(kernel, tracing):
    kernel.ok("import os\nseen = []")


def test_variants_past_the_limit_get_a_verdict_from_a_copy(kernel):
    old = "for _ in range(20_000): os.getppid()\nseen.append(1)"
    reply = kernel.ok(f"%%perfcheck {FLAGS}\n# variant: old\n{old}\n# variant: new\nseen.append(1)")
    compared = reply.report.comparisons.loc["new"]
    assert reply.measurement.reruns_in == "copy" and "limit of 300" in reply.measurement.notes[0]
    assert (compared["verdict"], compared["outputs"]) == ("faster", "equal")
    assert kernel.value("seen") == [1]


@pytest.mark.parametrize(
    "effect",
    [
        "with open('log', 'a') as file: file.write('x')",
        "os.system('printf x >> log')",
        "try:\n    with open('log', 'a') as file: file.write('x')\nexcept OSError: pass",
    ],
)
def test_an_effect_that_comes_after_the_limit_happens_once(kernel, tmp_path, effect):
    reply = kernel.ok(f"%%perfcheck {FLAGS}\n{CALLS}\n{effect}")
    assert (tmp_path / "log").read_text() == "x" and "limit of 300" in reply.ran_once


def test_without_a_copy_it_runs_once(kernel):
    kernel.ok("os.environ['PERFNB_FORK'] = '0'")
    try:
        assert "limit of 300" in kernel.ok(f"%%perfcheck {FLAGS}\n{CALLS}").ran_once
    finally:
        kernel.ok("del os.environ['PERFNB_FORK']")
