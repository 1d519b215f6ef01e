"""Reading the values in a file that a run wrote, so that two spellings or formats can be compared."""

import bz2
import csv
import gzip
import io
import json
import lzma
import os
import re
import warnings
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any, BinaryIO, NamedTuple

from perfnb import adapters
from perfnb.equivalence.shapes import freeze
from perfnb.equivalence.written import MAX_KEPT_BYTES
from perfnb.state.columns import gapped
from perfnb.state.nodes import Grid, Table

_COMPRESSED: dict[str, Callable[[Any], Any]] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}
_SEPARATORS = {".csv": ",", ".tsv": "\t"}
_ANY_SEPARATOR = re.compile(r"[,;|\t]")
_INTEGER = re.compile(r"-?(?:0|[1-9]\d*)", re.ASCII)
_FLOAT = re.compile(rf"(?:{_INTEGER.pattern})(?:\.\d*)?(?:e[-+]?\d+)?|-?inf|nan", re.ASCII | re.IGNORECASE)
_TIME = re.compile(r"\d{4}-\d\d-\d\d(?:[T ]\d\d:\d\d:\d\d(?:\.\d+)?)?(?P<zone>Z|[-+]\d\d:?\d\d)?", re.ASCII)
_ROW_LABELS = ("", "__index_level_0__")
"""What pandas calls an index with no name, in CSV and in Arrow's formats."""


class Text(str):
    """The contents of a file that is text in no known format."""


class Contents(NamedTuple):
    format: str
    value: Any
    """Frozen, or ``Text``, or ``bytes`` where the format is not known."""


def contents_of(name: str, data: bytes) -> Contents:
    """It runs none of the file's own code, so a pickle stays bytes."""
    stem, suffix = os.path.splitext(name.lower())
    try:
        if suffix in _COMPRESSED:
            with _COMPRESSED[suffix](io.BytesIO(data)) as stream:
                if len(plain := stream.read(MAX_KEPT_BYTES + 1)) <= MAX_KEPT_BYTES:
                    return contents_of(stem, plain)
        readers = {"\x93NUMPY": _arrays, "PK": _arrays} | adapters.merged(
            lambda adapter: adapter.file_readers
        )
        for signature, read in readers.items():
            if data.startswith(signature.encode("latin-1")):
                return Contents(signature, freeze(read(io.BytesIO(data))))
        return _of_text(suffix, data.decode("utf-8-sig")) if b"\0" not in data else Contents(suffix, data)
    except Exception:  # whatever a library raises for a file that it cannot read
        return Contents(suffix, data)


def _arrays(file: BinaryIO) -> Any:
    """An archive gives a dict. The other formats that are archives too, such as Excel's, are refused."""
    import numpy

    loaded = numpy.load(file, allow_pickle=False)
    if not hasattr(loaded, "files"):
        return loaded
    if not all(name.endswith(".npy") for name in loaded.zip.namelist()):
        raise ValueError("the archive holds more than arrays")
    return dict(loaded)


def _of_text(suffix: str, text: str) -> Contents:
    try:
        if suffix == ".json":
            return Contents(suffix, freeze(json.loads(text)))
        if suffix in (".jsonl", ".ndjson"):
            return Contents(".jsonl", freeze([json.loads(line) for line in text.split("\n") if line.strip()]))
        heading = text.partition("\n")[0]
        # With another separator, whole rows would pass for values, and their rounding for a difference.
        if suffix in _SEPARATORS and (_SEPARATORS[suffix] in heading or not _ANY_SEPARATOR.search(heading)):
            rows = csv.reader(io.StringIO(text, newline=""), delimiter=_SEPARATORS[suffix])
            return Contents(suffix, _table([row or [""] for row in rows]))
    except (ValueError, csv.Error):
        pass
    return Contents("text", Text(text))


def as_numbers(contents: Contents) -> Contents:
    """Text as an array, if it holds only rows of numbers, as ``savetxt`` writes them."""
    if isinstance(contents.value, Text):
        rows = [line.replace(",", " ").split() for line in contents.value.splitlines()]
        with suppress(ValueError):
            if isinstance(table := _table(rows), Grid):
                return contents._replace(value=table)
    return contents


def _table(rows: list[list[str]]) -> Table | Grid:
    """An array, where the first row holds numbers as the others do."""
    import numpy

    columns = list(zip(*rows, strict=True))
    if columns and all(map(_FLOAT.fullmatch, rows[0])):
        grids = [_typed(column) for column in columns]
        if all(each.values.dtype.kind in "if" and not each.missing.any() for each in grids):
            values = numpy.column_stack([each.values for each in grids]) if grids[1:] else grids[0].values
            return Grid(values, values.dtype.name)
    return Table("DataFrame", len(rows[1:]), [(column[0], _typed(column[1:])) for column in columns])


def _typed(cells: Sequence[str]) -> Grid:
    """A column of text as what all its cells spell. An empty one is missing, and "007" is no number."""
    import numpy

    present, zone = [cell for cell in cells if cell], None
    values = numpy.fromiter(present, object, len(present))
    if all(map(_INTEGER.fullmatch, present)):
        values = numpy.array([*map(int, present)], "i8" if max(map(len, present), default=0) < 19 else object)
    elif all(map(_FLOAT.fullmatch, present)):
        values = values.astype(float)
    elif all(cell.lower() in ("true", "false") for cell in present):
        values = numpy.array([cell[0] in "Tt" for cell in present])
    elif all(map(_TIME.fullmatch, present)):
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # that NumPy turns a time with an offset into UTC
            values = numpy.array(present, "M8")
        zone = "UTC" if any(match and match["zone"] for match in map(_TIME.fullmatch, present)) else None
    missing = numpy.array([not cell for cell in cells], bool)
    return gapped(Grid(values, values.dtype.name, zone=zone), slice(None), missing)


def as_in_any_format(value: Any, other: Any) -> Any:
    """Without what only some formats hold: the type of a column of text, and numbers for the rows."""
    if not (isinstance(value, Table) and isinstance(other, Table)):
        return value
    has_labels = any(name in _ROW_LABELS for name, _ in other.columns)
    columns = [
        ("" if name in _ROW_LABELS else name, _untyped(column))
        for name, column in value.columns
        if has_labels or name not in _ROW_LABELS or column.values.dtype.kind != "i"
    ]
    return replace(value, columns=columns)


def _untyped(column: Grid) -> Grid:
    if column.values.dtype.kind == "O" and column.missing is not None:
        cells = zip(column.values.tolist(), column.missing.tolist(), strict=True)
        return _typed(["" if is_missing else str(item) for item, is_missing in cells])
    return column
