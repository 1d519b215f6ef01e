"""The evidence format: records as versioned JSON."""

import json
import re
from typing import Any

import msgspec
from msgspec.structs import replace

from perfnb.formats.migration import migrate_check
from perfnb.model.check import Evidence
from perfnb.model.errors import FormatError
from perfnb.model.record import printable_json

FORMAT = "perfnb-evidence-v1"
MIME_TYPE = "application/vnd.perfnb.v1+json"

_DECLARED = re.compile(r'"format"\s*:\s*"perfnb-evidence-')
_EMBEDDED = re.compile(r'<script type="application/json" id="perfnb-evidence">(.*?)</script>', re.DOTALL)


def to_data(evidence: Evidence) -> dict[str, Any]:
    """Convert evidence to plain dicts and lists.

    Statuses are added for other programs; loading ignores them.
    """
    data = msgspec.json.decode(printable_json(evidence))
    data["checks"] = [
        {"name": check.name, "status": check.status, **fields}
        for check, fields in zip(evidence.checks, data["checks"], strict=True)
    ]
    return {"format": FORMAT, "status": evidence.status, **data}


def from_data(data: object) -> Evidence:
    found = data.get("format") if isinstance(data, dict) else None
    if found != FORMAT:
        if isinstance(found, str) and found.startswith("perfnb-evidence-"):
            raise FormatError(f"this is {found}, and this perfnb reads {FORMAT}; upgrade perfnb")
        if isinstance(data, dict) and "nbformat" in data:
            raise FormatError("this is a notebook; save its evidence with --export, or with perfnb check -o")
        raise FormatError(f'this is not perfnb evidence: it has no "format": "{FORMAT}"')
    try:
        evidence = msgspec.convert(data, Evidence)
        msgspec.json.encode(evidence)
    except (msgspec.ValidationError, UnicodeError) as error:
        raise FormatError(f"the evidence is damaged: {error}") from None
    return replace(evidence, checks=tuple(map(migrate_check, evidence.checks)))


def to_json(evidence: Evidence) -> str:
    return json.dumps(to_data(evidence), ensure_ascii=False) + "\n"


def is_evidence(text: str) -> bool:
    """Whether the text is meant to be evidence, so that errors in it are reported as damaged evidence."""
    opening = text.lstrip()[:15].lower()
    return opening.startswith(("<!doctype html", "<html")) or (
        opening[:1] == "{" and bool(_DECLARED.search(text))
    )


def from_text(text: str) -> Evidence:
    """Read evidence JSON, or the HTML report that embeds it."""
    if text.lstrip().startswith("<"):
        embedded = _EMBEDDED.search(text)
        if not embedded:
            raise FormatError("this HTML holds no perfnb evidence")
        text = embedded[1]
    return from_data(parse_json(text))


def parse_json(text: str) -> object:
    try:
        return json.loads(text, parse_constant=_refuse_constant)
    except json.JSONDecodeError as error:
        cut = error.pos >= len(text.rstrip()) or error.msg.startswith("Unterminated")
        problem = "the JSON is cut short" if cut else f"this is not valid JSON ({error.msg})"
        raise FormatError(f"{problem} at line {error.lineno}, column {error.colno}") from None
    except RecursionError:
        raise FormatError("the JSON nests too deeply") from None
    except ValueError as error:
        raise FormatError(f"this is not valid JSON ({error})") from None


def _refuse_constant(name: str) -> None:
    raise ValueError(f"{name} is not a valid JSON number")
