"""Reading percent-format notebooks."""

import pytest

from perfnb.formats.percent import percent_cells
from perfnb.kernels.notebooks import read_notebook


@pytest.mark.parametrize(
    ("text", "sources"),
    [
        ("x = 1\n# %%time", []),
        ('text = """\n# %%\n"""', []),
        ("#!/usr/bin/env python\n#%%\na\n  # %% two\nb", ["a", "b"]),
        ("import os\n# %%\na", ["import os", "a"]),
        ("# %% [md]\n# !rm x\n# %% [raw]\nb", ["", ""]),
        ("# %%\n# %%perfcheck a\n# variant: b\n1", ["%%perfcheck a\n# variant: b\n1"]),
        ("# %%\nif a:\n    # r = %perfcheck -o f()\n# !ls", ["if a:\n    r = %perfcheck -o f()\n!ls"]),
        ("# %%\n# %time a \\\n#   b\n# c", ["%time a \\\n  b\n# c"]),
        ("# %%\n# # %time a\n# % of all\n# %d # noescape", ["# # %time a\n# % of all\n# %d # noescape"]),
        (
            "# %%\n'''\n# %time\n'''  # it's\n# %%\n!echo '''\n# %%\n'''a'''",
            ["'''\n# %time\n'''  # it's", "!echo '''", "'''a'''"],
        ),
        ('# %% magic_args="-e" language="bash"\n# ls\n#   -l', ["%%bash -e\nls\n  -l"]),
    ],
)
def test_cells(text, sources):
    assert [cell.source for cell in percent_cells(text)] == sources


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_from_windows(tmp_path, encoding):
    (path := tmp_path / "N.PY").write_bytes('# %% tags=["a", "b"]\r\n# %time é\r\n'.encode(encoding))
    (cell,) = read_notebook(path).cells
    assert (cell.source, cell.tags, cell.kind) == ("%time é", {"a", "b"}, "cell")
