"""Validating a check's options. The magic's flags and the functions' keywords both pass through here."""

from collections.abc import Mapping

from msgspec.structs import replace

from perfnb.config.table import check_keywords, options_of, read_record
from perfnb.model.errors import UsageError
from perfnb.model.options import Options, Work

CHECK_OPTIONS = options_of("check", Options)


def make_options(keywords: Mapping[str, object]) -> Options:
    check_keywords(keywords, CHECK_OPTIONS)
    options = read_record(Options, keywords)
    if options.once and options.repeat:
        raise UsageError("--once and --repeat contradict each other; give one")
    if options.compare and options.no_compare:
        raise UsageError("--compare and --no-compare contradict each other; give one")
    return replace(options, flamegraph=options.flamegraph or options.native)


def make_work(flops: object, bytes_moved: object) -> Work:
    return make_options({"flops": flops, "bytes": bytes_moved}).work_of(0)


def check_name(what: str, name: object) -> str:
    """Accept any one-line text as the name of a check or a variant."""
    if not isinstance(name, str) or not name.strip() or not name.isprintable():
        raise UsageError(f"the name of a {what} must be one line of text, not {name!r}")
    return name
