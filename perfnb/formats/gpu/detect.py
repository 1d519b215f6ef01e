"""Telling by its content whether a file is a GPU trace, and reading it if so."""

import gzip
import zlib
from pathlib import Path

from perfnb.formats.files import MAX_BYTES, decode
from perfnb.formats.gpu.chrome import may_be_chrome, read_chrome
from perfnb.formats.gpu.foreign import about_binary
from perfnb.model.errors import FormatError
from perfnb.model.gpu import GpuTrace
from perfnb.model.units import format_bytes

_HEAD_BYTES = 4096
_CHUNK_BYTES = 2**20
_SQLITE = b"SQLite format 3\0"
_GZIP = b"\x1f\x8b"
_NSIGHT_REPORT = b"NVIDIA Tegra Profiler Report"
_WANTED = "perfnb reads PyTorch profiler JSON, plain or gzipped, and Nsight Systems SQLite"


def read_gpu_trace(path: Path) -> GpuTrace | None:
    """Read a GPU trace, or return ``None`` for other text, which another reader may know."""
    try:
        # A pipe can be read only once, and looking into it would spoil it for the next reader.
        return None if path.is_fifo() else _read(path)
    except OSError as error:
        raise FormatError(f"{path}: {error.strerror or error}") from None
    except FormatError as error:
        raise FormatError(f"{path}: {error}") from None


def _read(path: Path) -> GpuTrace | None:
    with path.open("rb") as file:
        head = file.read(_HEAD_BYTES)
    if head.startswith(_SQLITE):
        from perfnb.formats.gpu.nsight import read_nsight  # some Pythons are built without sqlite3

        return read_nsight(path)
    if head.startswith(_GZIP):
        return _read_gzip(path)
    if head.startswith(_NSIGHT_REPORT):
        raise FormatError(
            "this is Nsight Systems' own binary report; load the file that "
            f"`nsys export --type sqlite {path.name}` writes"
        )
    if foreign := about_binary(head, path.name):
        raise FormatError(foreign)
    opening = _decode(head)
    if "\0" in opening:
        raise FormatError(f"this binary file is not a trace: {_WANTED}")
    if not may_be_chrome(opening):
        return None
    if path.stat().st_size > MAX_BYTES:
        raise FormatError(f"the file is over the limit of {format_bytes(MAX_BYTES)}")
    text = _decode(path.read_bytes())
    if not text or text.isspace():
        raise FormatError("the file is empty")
    return read_chrome(text)


def _read_gzip(path: Path) -> GpuTrace:
    data = _decompress(path)
    if foreign := about_binary(bytes(data[:_HEAD_BYTES]), path.name.removesuffix(".gz")):
        raise FormatError(foreign)
    text = _decode(data)
    del data
    if not text or text.isspace():
        raise FormatError("the file is empty once decompressed")
    if text.startswith(_SQLITE.decode()):
        raise FormatError("this is a gzipped SQLite database; gunzip it first")
    trace = read_chrome(text) if may_be_chrome(text[:_HEAD_BYTES]) else None
    if trace is None:
        raise FormatError(f"the content of this gzip file is not a trace: {_WANTED}")
    return trace


def _decompress(path: Path) -> bytearray:
    """Decompress in pieces, since the size that a gzip file declares cannot be trusted."""
    data = bytearray()
    try:
        with gzip.open(path) as file:
            while chunk := file.read(_CHUNK_BYTES):
                data += chunk
                if len(data) > MAX_BYTES:
                    raise FormatError(
                        f"decompressed, the file is over the limit of {format_bytes(MAX_BYTES)}; "
                        "profile fewer steps"
                    )
    except EOFError:
        raise FormatError("the gzip file is truncated: its data is cut short") from None
    except (gzip.BadGzipFile, zlib.error) as error:
        raise FormatError(f"the gzip file is damaged ({error})") from None
    return data


def _decode(data: bytes | bytearray) -> str:
    """Decode leniently. Profilers copy names into their JSON byte for byte, and one bad name is not fatal."""
    return decode(data, errors="replace")
