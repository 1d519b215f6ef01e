"""Reading and writing whole files safely."""

import json
import os
import secrets
import stat
from contextlib import suppress
from pathlib import Path

from perfnb.model.errors import FormatError, PerfnbError, UsageError
from perfnb.model.units import format_bytes

MAX_BYTES = 512 * 10**6
_PIECE_BYTES = 2**18


def as_path(path: object) -> Path:
    if not isinstance(path, str | os.PathLike):
        raise UsageError(f"a path is needed, not {type(path).__name__}")
    return Path(path).expanduser()


def decode(data: bytes | bytearray, errors: str = "strict") -> str:
    """Turn a file's bytes into text: UTF-8, the UTF-16 that PowerShell writes, or UTF-32."""
    return data.decode(json.detect_encoding(data), errors)


def read_text(path: Path, *, max_bytes: int | None = None, may_be_empty: bool = False) -> str:
    """Read a whole text file, or raise a ``FormatError`` that names it."""
    limit = max_bytes or MAX_BYTES
    try:
        with path.open("rb") as file:
            data, size = bytearray(), os.fstat(file.fileno()).st_size
            # In pieces: a pipe has no size, and one read would reserve the whole limit.
            while size <= limit and (piece := file.read(_PIECE_BYTES)):
                data += piece
                size = len(data)
    except OSError as error:
        raise FormatError(f"{path}: {error.strerror or error}") from None
    if size > limit:
        raise FormatError(f"{path}: the file is over the limit of {format_bytes(limit)}")
    try:
        text = decode(data)
    except UnicodeDecodeError as error:
        raise FormatError(
            f"{path}: byte {error.start:,} is not {error.encoding.upper()} text; save it as UTF-8"
        ) from None
    if not (may_be_empty or text.strip()):
        raise FormatError(f"{path}: the file is empty")
    return text


def write_atomically(path: Path, text: str) -> None:
    """Replace a file atomically: a reader, a second writer or a kill sees the old file or the new one."""
    target = Path(os.path.realpath(path))  # write through a link, and keep it
    draft = target.with_name(f".{secrets.token_hex(8)}.perfnb-tmp")
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        with draft.open("xb") as file:
            file.write(text.encode("utf-8", "backslashreplace"))
            file.flush()
            os.fsync(file.fileno())
        with suppress(FileNotFoundError):
            draft.chmod(stat.S_IMODE(target.stat().st_mode))
        draft.replace(target)
    except OSError as error:
        raise PerfnbError(f"cannot write {path}: {error.strerror or error}") from None
    finally:
        with suppress(OSError):
            draft.unlink()


def append_whole(path: Path, text: str) -> None:
    """Append to a file that has one writer. If the disk is full, no partial record is left."""
    try:
        with path.open("ab", buffering=0) as file:
            size, rest = file.tell(), memoryview(text.encode("utf-8", "backslashreplace"))
            try:
                while rest:
                    rest = rest[file.write(rest) :]
            finally:
                if rest:
                    file.truncate(size)
    except OSError as error:
        raise PerfnbError(f"cannot write {path}: {error.strerror or error}") from None
