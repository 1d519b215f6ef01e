"""Profiles that perfnb does not read are named, with what to record instead."""

import gzip
import json
import subprocess
import sys

import pytest
from trace_builders import write_sqlite

import perfnb

PLANE = b"\x12\x0d/device:GPU:0\x1a\x00"
XPLANE = b"\n" + bytes([len(PLANE)]) + PLANE
ROCPROF = {"traceEvents": [{}, {"ph": "X", "name": "k", "ts": "1", "dur": "2", "args": {"BeginNs": "1000"}}]}
ROCPROF_V3 = json.dumps({"rocprofiler-sdk-tool": [{"buffer_records": {}}]}).encode()


@pytest.mark.parametrize("compressed", [False, True])
@pytest.mark.parametrize(
    ("content", "message"),
    [
        (XPLANE, r"XPlane profile \(.xplane.pb\) of JAX.*nsys export"),
        (json.dumps(ROCPROF).encode(), "rocprof's JSON.*torch.profiler"),
        (ROCPROF_V3, "rocprofv3's JSON.*torch.profiler"),
        (ROCPROF_V3[:30], "rocprofv3's JSON"),
    ],
    ids=["xplane", "rocprof", "rocprofv3", "cut short"],
)
def test_the_format_is_named_whatever_the_file_is_called(tmp_path, content, message, compressed):
    (tmp_path / "profile").write_bytes(gzip.compress(content) if compressed else content)
    with pytest.raises(perfnb.FormatError, match=message):
        perfnb.load(tmp_path / "profile")


def test_rocprofs_database_is_named(tmp_path):
    with pytest.raises(perfnb.FormatError, match="rocprofv3's database"):
        perfnb.load(write_sqlite(tmp_path / "results.db", {"rocpd_metadata": [{"id": 1}]}))


@pytest.mark.large_library
def test_both_files_that_jax_writes_are_named(library, tmp_path):
    library("jax")
    code = "import jax\nwith jax.profiler.trace('.'): jax.numpy.ones(3).block_until_ready()"
    subprocess.run([sys.executable, "-c", code], cwd=tmp_path, check=True)
    for pattern in ("*.xplane.pb", "*.trace.json.gz"):
        with pytest.raises(perfnb.FormatError, match=r"of JAX or TensorFlow.*nsys profile"):
            perfnb.load(next(tmp_path.rglob(pattern)))
