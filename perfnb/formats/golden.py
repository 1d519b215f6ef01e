"""Golden traces on disk: their names, their format, and other tools' files as baselines."""

import hashlib
import json
from pathlib import Path
from urllib.parse import quote

import msgspec

from perfnb.formats.evidence import parse_json
from perfnb.formats.files import read_text, write_atomically
from perfnb.model.errors import FormatError
from perfnb.model.golden import Golden, GoldenVariant
from perfnb.model.record import printable_json
from perfnb.model.syscalls import SyscallTrace

FORMAT = "perfnb-golden-v1"
_LONGEST_STEM = 100


def golden_path(folder: Path, name: str) -> Path:
    """The path of a check's golden trace. For any name, it is directly inside the folder and not hidden."""
    stem = quote(name, safe=" ", errors="backslashreplace")
    stem = "%2E" + stem[1:] if stem.startswith(".") else stem
    if len(stem) > _LONGEST_STEM:
        stem = f"{stem[: _LONGEST_STEM - 17]}-{hashlib.sha256(stem.encode()).hexdigest()[:16]}"
    return folder / f"{stem}.json"


def write_golden(path: Path, golden: Golden, as_renacer: SyscallTrace | None = None) -> None:
    data = {"format": FORMAT} | json.loads(printable_json(golden))
    for variant in data["variants"].values():
        variant["metrics"] = {k: int(v) if v == int(v) else v for k, v in sorted(variant["metrics"].items())}
    if as_renacer is None:
        write_atomically(path, json.dumps(data, indent=2, ensure_ascii=False, sort_keys=True) + "\n")
        return
    from perfnb.interop.renacer import to_renacer_json

    write_atomically(path, to_renacer_json(as_renacer, data))


def golden_in(text: str) -> Golden | None:
    """Parse perfnb's golden trace, alone or inside a renacer file. ``None`` if the text is something else."""
    if not text.lstrip().startswith("{") or '"perfnb-golden-' not in text:
        return None
    data = parse_json(text)
    data = data.get("perfnb", data) if isinstance(data, dict) else None
    found = data.get("format") if isinstance(data, dict) else None
    if not isinstance(found, str) or not found.startswith("perfnb-golden-"):
        return None
    if found != FORMAT:
        raise FormatError(f"this is {found}, and this perfnb reads {FORMAT}; upgrade perfnb")
    try:
        golden = msgspec.convert(data, Golden, str_keys=True)
        msgspec.json.encode(golden)
    except (msgspec.ValidationError, UnicodeError) as error:
        raise FormatError(f"the golden trace is damaged: {error}") from None
    if not any(variant.metrics for variant in golden.variants.values()):
        raise FormatError("the golden trace holds no figures")
    return golden


def read_baseline(path: Path, name: str) -> Golden:
    """Read a baseline file: a golden trace, a renacer trace or a syscall summary."""
    text = read_text(path)
    try:
        if golden := golden_in(text):
            return golden
        from perfnb.formats.syscalls.detect import parse_syscall_trace

        trace = parse_syscall_trace(text)
    except FormatError as error:
        raise FormatError(f"{path}: {error}") from None
    counts = {f"syscalls.{syscall}": float(calls) for syscall, calls in trace.by_name().items()}
    return Golden(name, {name: GoldenVariant(counts | {"syscalls": trace.total})})
