"""Validating a search's options. The magic's flags and ``tune``'s keywords both pass through here."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypedDict

from perfnb.config.options import make_options
from perfnb.model.errors import UsageError, choose
from perfnb.model.options import Options
from perfnb.model.units import parse_quantity
from perfnb.tuning.correctness.validation import Validator
from perfnb.tuning.job import Job, Settings
from perfnb.tuning.space import Constraint, Space
from perfnb.tuning.subjects import FunctionSubject, Subject, check_accepts, wanted

Where = str | Callable[..., object]

_MAX_CONFIGS = 1_000_000


class TuneKeywords(TypedDict, total=False):
    """The flags of ``%%perftune``, as keywords. Bare numbers are seconds, bytes or fractions."""

    where: Where | Iterable[Where] | None
    reference: Mapping[str, Any] | Callable[[], Any] | None
    validate: Callable[..., object] | None
    executor: Any
    strict: bool
    warmups: int | str | None
    samples: int | str | None
    max_configs: int | str | None
    seed: int | str | None
    read_limit: float | str | None
    fresh: bool
    cache: bool
    budgets: str | Iterable[str] | None
    repeat: bool
    max_time: float | str | None
    margin: float | str | None
    trace: str | Iterable[str] | None
    trace_limit: int | str | None
    copy_limit: float | str | None
    rtol: float | str | None
    atol: float | str | None
    compare: str | Iterable[str] | None
    no_compare: bool
    flush_l2: bool
    flops: float | str | None
    bytes: float | str | None


_KEYWORDS = list(TuneKeywords.__annotations__)
OWN_KEYWORDS = _KEYWORDS[: _KEYWORDS.index("budgets")]
"""Those that a check does not have."""


def make_job(
    name: str,
    subject: Subject,
    axes: object,
    keywords: Mapping[str, Any],
    scope: dict[str, Any],
    options: Options | None = None,
) -> Job:
    """``scope`` holds the other names that a constraint may use. A magic has its ``options`` already."""
    for key in keywords:
        choose("option", key, _KEYWORDS)
    given = {key: value for key, value in keywords.items() if value is not None}
    options = options or make_options({key: value for key, value in given.items() if key not in OWN_KEYWORDS})
    settings = _settings(given)
    where = given.get("where", ())
    wheres = list(where) if isinstance(where, Iterable) and not isinstance(where, str) else [where]
    space = Space(axes, [_constraint(each, scope) for each in wheres])
    configurations, sampled = space.choose(settings.max_configs, settings.seed)
    reference, oracle = given.get("reference"), None
    if isinstance(reference, Mapping):
        first = space.find(reference, configurations[0])
        configurations = [first, *(each for each in configurations if each.position != first.position)]
    elif callable(reference):
        check_accepts("the reference", reference)
        oracle = FunctionSubject(reference, None, takes_params=False)
    elif reference is not None:
        raise UsageError(
            "--reference takes the parameters of one configuration, or a function that gives the right answer"
        )
    validator = Validator(given["validate"]) if "validate" in given else None
    if options.no_compare and (validator or oracle):
        raise UsageError("--no-compare contradicts a validator or a reference function; give one")
    executor = given.get("executor")
    if executor is not None and not callable(getattr(executor, "submit", None)):
        raise UsageError(
            f"executor takes a Dask client or a concurrent.futures executor, not {type(executor).__name__}"
        )
    vouched = isinstance(reference, Mapping)
    return Job(
        name, subject, space, options, settings, configurations, sampled, vouched, oracle, validator, executor
    )


def _settings(given: Mapping[str, Any]) -> Settings:
    default = Settings()
    limit = given.get("read_limit", default.read_limit_bytes)
    try:
        limit = parse_quantity(limit, "bytes") if isinstance(limit, str) else limit
    except UsageError as error:
        raise UsageError(f"--read-limit: {error}") from None
    if isinstance(limit, bool) or not isinstance(limit, int | float) or not limit >= 0:
        raise UsageError(f"--read-limit takes a size, such as 2GB, not {limit!r}")
    return Settings(
        strict=bool(given.get("strict", True)),
        warmups=_count("warmups", given.get("warmups", default.warmups), 0),
        samples=_count("samples", given.get("samples", default.samples), 1),
        max_configs=_count("max-configs", given.get("max_configs", default.max_configs), 1, _MAX_CONFIGS),
        seed=_count("seed", given.get("seed", default.seed), 0, 2**64),
        read_limit_bytes=float(limit),
        fresh=bool(given.get("fresh")),
        cache=bool(given.get("cache", True)),
    )


def _count(flag: str, value: Any, least: int, most: int = 100_000) -> int:
    try:
        number = int(value) if isinstance(value, str) else operator.index(value)
    except (TypeError, ValueError):
        number = None
    if number is None or isinstance(value, bool) or not least <= number <= most:
        raise UsageError(f"--{flag} takes a whole number from {least} to {most:,}, not {value!r}")
    return number


def _constraint(where: object, scope: dict[str, Any]) -> Constraint:
    if callable(where):
        return _calling(where)
    if not isinstance(where, str):
        raise UsageError(f"where takes an expression or a function of the parameters, not {where!r}")
    try:
        code = compile(where.strip(), "<where>", "eval")
    except (SyntaxError, ValueError) as error:
        raise UsageError(
            f"--where {where!r} is no Python expression ({getattr(error, 'msg', error)})"
        ) from None
    names = dict(scope)  # one namespace, so that a comprehension sees the parameters too

    def holds(params: dict[str, Any]) -> bool:
        names.update(params)
        answer = eval(code, names)
        return _calling(answer)(params) if callable(answer) else bool(answer)

    return holds


def _calling(function: Callable[..., object]) -> Constraint:
    names: list[str] = []

    def holds(params: dict[str, Any]) -> bool:
        names[:] = names or wanted(function, params)  # a signature is slow to read
        return bool(function(**{name: params[name] for name in names}))

    return holds
