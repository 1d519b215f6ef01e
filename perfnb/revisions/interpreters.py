"""Making sure that another interpreter can be a side, before anything runs."""

import os
import shutil
import subprocess

from perfnb.model.errors import UsageError
from perfnb.model.version import __version__

# Any Python must be able to run this. Given the version of perfnb, it prints what is wrong, if anything.
_QUESTION = """
import sys
sys.path[:] = filter(None, sys.path)

def problem(version):
    if sys.version_info < (3, 11):
        return "is Python %d.%d, and perfnb needs 3.11 or later" % sys.version_info[:2]
    from importlib.util import find_spec
    remedy = "; install perfnb %s there, which brings ipykernel" % version
    missing = [name for name in ("perfnb", "ipykernel") if find_spec(name) is None]
    if missing:
        return "lacks " + " and ".join(missing) + remedy
    try:
        import perfnb.revisions.kernel_server
    except ImportError as error:
        return "cannot import perfnb's part in a comparison (%s)" % error + remedy
    return "" if perfnb.__version__ == version else "has perfnb " + perfnb.__version__ + remedy

print("perfnb:" + problem(sys.argv[1]))
"""


def usable_python(typed: str) -> str:
    """Test an interpreter and return its absolute path.

    Links are kept, since a virtual environment needs its.
    """
    found = shutil.which(os.path.expanduser(typed)) or shutil.which(os.path.join(typed, "bin", "python"))
    if found is None:
        raise UsageError(f"--against-python: there is no program {typed!r}")
    try:
        done = subprocess.run(
            [found, "-c", _QUESTION, __version__], stdin=subprocess.DEVNULL, capture_output=True, timeout=120
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        cause = error.strerror if isinstance(error, OSError) else "it gave no answer"
        raise UsageError(f"--against-python: {typed} cannot be run ({cause})") from None
    _, answered, problem = done.stdout.decode(errors="replace").strip().rpartition("perfnb:")
    if not answered or done.returncode:
        said = done.stderr.decode(errors="replace").strip().rpartition("\n")[2]
        raise UsageError(f"--against-python: {typed} is not a working Python" + f" ({said})" * bool(said))
    if problem:
        raise UsageError(f"--against-python: {typed} {problem}")
    return os.path.abspath(found)
