"""A cached search holds only while the files that its code reads stay as they were."""

from pathlib import Path

import pytest
from kernel_driver import Kernel

TIMED = "time.sleep(0.001 if B == _best else 0.02 if B else 0.04); out = 1"


@pytest.fixture(scope="module")
def own_kernel():
    with Kernel() as kernel:
        yield kernel


@pytest.mark.parametrize(
    ("flags", "code"),
    [
        ("", "_best = int(open('w' + str(2) + '.txt').read())\n# timed"),
        ("", "_best = int(open(f'w{B}.txt').read())\n# timed"),
        ("", "_best = int(open(f'w{B}.txt').read())"),
        ("--trace none", "_best = int(open('w2.txt').read())\n# timed"),
    ],
    ids=["set-up", "one set-up", "timed", "untraced"],
)
def test_a_changed_file_starts_the_search_anew(own_kernel, tmp_path, flags, code):
    kernel, is_own = own_kernel, "{B}" in code
    kernel.reset(tmp_path)
    kernel.ok("os.environ['PERFNB_CACHE_DIR'] = os.path.abspath('cache')")

    def search(*numbers):
        for at, number in enumerate(numbers):
            Path(tmp_path, f"w{at}.txt").write_text(str(number))
        reply = kernel.ok(f"%%perftune B=[0,1,2] {flags}\n{code}\n{TIMED}")
        return reply.report.best["B"], " ".join(reply.card["text/plain"].split())

    assert search(1, 1, 1)[0] == 1
    best, card = search(1, 1, 1)
    assert best == 1 and "From the cache" in card
    best, card = search(1, 9 if is_own else 1, 2)
    assert best == 2 and ".txt has changed since the cached search" in card
