"""perfnb uses no name that a Python built for an old C library lacks, as conda-forge's are."""

import ast
import re
from pathlib import Path

import perfnb

LACKING = re.compile(
    r"os\.(memfd_create|MFD_\w+|pidfd_open|P_PIDFD|copy_file_range|RWF_\w+)|signal\.pidfd_send_signal"
    r"|select\.EPOLLEXCLUSIVE|fcntl\.F_\w*SEAL\w*|mmap\.MADV_FREE"
)


def dotted_names(source):
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Attribute) and isinstance(node.value, ast.Name):
            yield f"{node.value.id}.{node.attr}"
        elif isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{each.name}" for each in node.names)


def test_no_source_file_needs_a_name_that_conda_forge_lacks():
    found = [
        (path.name, name)
        for path in Path(perfnb.__file__).parent.rglob("*.py")
        for name in filter(LACKING.fullmatch, dotted_names(path.read_text("utf-8")))
    ]
    assert found == []
