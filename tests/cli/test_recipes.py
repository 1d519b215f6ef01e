"""The commands of docs/guide/gate-in-ci.md, as they are written there, on real git repositories."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from git_builder import git, repository, write

PAGE = (Path(__file__).parents[2] / "docs/guide/gate-in-ci.md").read_text()
LIBRARY = """def load():
    for _ in range({}):
        total = sum(range(2000))
    return total

def save():
    return [sum(range(500)) for _ in range({})][0]
"""
CONFIG = "[regression]\ntime_threshold_percent = 200"  # the changes here are thirtyfold


@pytest.fixture(autouse=True)
def needs_git(program):
    program("git")


def shell(command, folder, **environment):
    path = os.pathsep.join((os.path.dirname(sys.executable), os.environ["PATH"]))
    environment = os.environ | environment | {"PATH": path, "PYTHONDONTWRITEBYTECODE": ""}
    return subprocess.run(command, shell=True, cwd=folder, env=environment, capture_output=True, text=True)


def test_the_actions_step_writes_a_short_report(tmp_path):
    def cells(*calls):
        checks = (f"%%perfcheck {name} --max-time 1s --trace none\n{call}" for name, call in calls)
        return ["import sys; sys.path.append('..'); import library", *checks]

    notebook = cells(("steady", "len('')"), ("saving", "library.save()"), ("loading", "library.load()"))
    files = {"library.py": LIBRARY.format(1, 30), "notebooks/n.ipynb": notebook, "perfnb.toml": CONFIG}
    git(tmp_path, "clone", "-q", repository(tmp_path / "origin", files), "job")
    write(job := tmp_path / "job", {"library.py": LIBRARY.format(30, 1)})
    git(job, "checkout", "-q", "--detach")
    git(job, "commit", "-qam", "the pull request")
    step = " ".join(re.search(r"run: >-\n(.*\n.*)", PAGE)[1].split())
    done = shell(f"{step} --pairs 5", job, GITHUB_BASE_REF="main")
    assert done.returncode == 1, done.stdout + done.stderr
    text = (job / "reports/report.md").read_text().replace("\\", "")
    assert len(text.encode()) < 2500 and text.count("\n|---") == 1
    assert re.findall("steady|saving|loading", text)[0] == "loading"
    assert text.count("steady") == text.count("saving") == text.count("loading") == 1
    failure, gain = (
        next(line for line in text.split("\n") if name in line) for name in ("loading", "saving")
    )
    assert "slower than origin/main" in failure and "past the threshold of 200%" in failure
    assert "library.py:3</code>: <code>total = sum(range(2000))" in failure
    assert "faster |" in gain and "× faster than origin/main" in gain
    assert re.search(r"pass: against time.*: it is [\d.]+× faster", done.stdout)


def test_bisecting_finds_the_slow_commit_past_one_that_cannot_run(tmp_path):
    root = repository(tmp_path, {"library.py": LIBRARY.format(1, 1), "perfnb.toml": CONFIG})
    git(root, "tag", "v1.0")
    history = {"fine": LIBRARY.format(1, 2), "slow": LIBRARY.format(30, 2), "broken": "1 / 0"}
    history |= {name: LIBRARY.format(30, turns) for turns, name in enumerate(("later", "latest", "last"), 3)}
    for subject, library in history.items():
        write(root, {"library.py": library + "#" * len(subject)})
        git(root, "commit", "-qam", subject)
    script = "import perfnb, library\nperfnb.check(library.load, 'load', max_time='1s', trace='none')"
    write(root, {"bench.py": script})
    done = shell(re.search(r"```bash\n(git bisect start.*?)```", PAGE, re.S)[1], root)
    slow = git(root, "rev-parse", "main~4")
    assert re.search(f"{slow} is the first .?bad.? commit", done.stdout), done.stdout + done.stderr
    assert "ZeroDivisionError" in done.stdout
