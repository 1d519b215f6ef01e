"""Making sure that another interpreter can be a side, before anything runs."""

import os
import shutil
import subprocess

from perfnb.model.errors import UsageError
from perfnb.model.version import __version__

# Any Python must be able to run this.
_QUESTION = """
import sys
sys.path[:] = filter(None, sys.path)
if sys.version_info < (3, 11):
    print("perfnb: is Python %d.%d, and perfnb needs 3.11 or later" % sys.version_info[:2])
else:
    from importlib.util import find_spec
    missing = [name for name in ("perfnb", "ipykernel") if find_spec(name) is None]
    if missing:
        print("perfnb: lacks " + " and ".join(missing))
    else:
        try:
            import perfnb.revisions.kernel_server
            print("perfnb: has perfnb " + perfnb.__version__)
        except ImportError as error:
            print("perfnb: cannot import perfnb's part in a comparison (%s)" % error)
"""


def usable_python(typed: str) -> str:
    """Its absolute path. Links are not followed, since a virtual environment's interpreter is one."""
    found = shutil.which(os.path.expanduser(typed)) or shutil.which(os.path.join(typed, "bin", "python"))
    if found is None:
        raise UsageError(f"--against-python: there is no program {typed!r}")
    try:
        done = subprocess.run(
            [found, "-c", _QUESTION], stdin=subprocess.DEVNULL, capture_output=True, timeout=120
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        cause = error.strerror if isinstance(error, OSError) else "it gave no answer"
        raise UsageError(f"--against-python: {typed} cannot be run ({cause})") from None
    _, answered, answer = done.stdout.decode(errors="replace").strip().rpartition("perfnb: ")
    if not answered or done.returncode:
        said = done.stderr.decode(errors="replace").strip().rpartition("\n")[2]
        raise UsageError(f"--against-python: {typed} is no working Python" + f" ({said})" * bool(said))
    if answer != f"has perfnb {__version__}":
        remedy = (
            ""
            if answer.startswith("is Python")
            else f"; install perfnb {__version__} there, which brings ipykernel"
        )
        raise UsageError(f"--against-python: {typed} {answer}{remedy}")
    return os.path.abspath(found)
