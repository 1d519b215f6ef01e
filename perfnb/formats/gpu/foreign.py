"""Naming the profiles of other tools that perfnb does not read, and what to record instead."""

import re

_ON_ROCM = "on ROCm, perfnb reads the JSON of torch.profiler's export_chrome_trace"
_FOR_XLA = (
    "which perfnb does not read; run the program under `nsys profile --trace=cuda`, "
    "and load what `nsys export --type sqlite` writes"
)

# A list of planes, each of which begins with an optional number and its name.
_XPLANE = re.compile(rb"\n.{1,5}(?:\x08.{1,10})?\x12.{1,2}(?:/host:|/device:|Task Environment)", re.DOTALL)
_ROCPROF_V3 = re.compile(r'\s*\{\s*"rocprofiler-sdk-tool"\s*:')
_ROCPROF_V1 = re.compile(r'"BeginNs"\s*:')
_XLA_PROCESS = re.compile(r'"name"\s*:\s*"/(?:host|device):')


def about_binary(head: bytes, name: str) -> str | None:
    if _XPLANE.match(head) or (name.endswith(".xplane.pb") and head.startswith(b"\n")):
        return f"this is an XPlane profile (.xplane.pb) of JAX or TensorFlow, {_FOR_XLA}"
    return None


def about_json(text: str) -> str | None:
    """Identify the tool behind JSON that is not a Chrome trace, and say what to record instead."""
    if _ROCPROF_V3.match(text):
        return f"this is rocprofv3's JSON, which perfnb does not read; {_ON_ROCM}"
    return None


def about_chrome(text: str) -> str:
    """Explain a Chrome trace in which perfnb finds no GPU events, and say what to record instead."""
    if _ROCPROF_V1.search(text):
        return f"this is rocprof's JSON, which perfnb does not read; {_ON_ROCM}"
    if _XLA_PROCESS.search(text):
        return f"this is a trace of JAX or TensorFlow, {_FOR_XLA}"
    return "this Chrome trace has no GPU events; record it with torch.profiler and ProfilerActivity.CUDA"


def about_tables(tables: set[str]) -> str:
    """Explain a database that is not Nsight's, and say what to record instead."""
    if any(name.startswith("rocpd_") for name in tables):
        return f"this is rocprofv3's database, which perfnb does not read; {_ON_ROCM}"
    return "this SQLite database is not an export of Nsight Systems: it has no StringIds table"
