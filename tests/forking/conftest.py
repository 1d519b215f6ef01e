import pytest

from perfnb.forking.confinement import confine
from perfnb.forking.copy import CopyFailed, ForkedCopy, fork_obstacle
from perfnb.render.reasons import explain


@pytest.fixture(autouse=True)
def forking(missing):
    if obstacle := fork_obstacle():
        missing(explain(obstacle))


@pytest.fixture
def in_copy():
    """Gives what a function returns in a fresh copy, or the reason why the copy failed."""

    def run(work, *, confined=False, seconds=60):
        def handler(_):
            if confined:
                confine()
            return work()

        try:
            with ForkedCopy(handler) as copy:
                return copy.call(None, seconds)
        except CopyFailed as failed:
            return failed.reason

    return run
