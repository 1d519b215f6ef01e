"""Validating a search's options. The magic's flags and ``tune``'s keywords both pass through here."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

from perfnb.config.options import make_options
from perfnb.config.table import check_keywords, only, options_of, read_record
from perfnb.model.errors import UsageError
from perfnb.model.flags import one_or_many
from perfnb.model.options import Options
from perfnb.tuning.job import Job
from perfnb.tuning.settings import Settings, UserObjects
from perfnb.tuning.space import Constraint, Space
from perfnb.tuning.subjects import FunctionSubject, Subject, check_accepts, wanted
from perfnb.tuning.validation import Validator

SEARCH_OPTIONS = options_of("tune", UserObjects, Settings, Options)


def make_job(
    name: str,
    subject: Subject,
    axes: object,
    keywords: Mapping[str, Any],
    scope: dict[str, Any],
    options: Options | None = None,
) -> Job:
    """``scope`` holds the other names that a constraint may use. A magic has its ``options`` already."""
    check_keywords(keywords, SEARCH_OPTIONS)
    options = options or make_options(only(keywords, options_of("tune", Options)))
    settings, given = read_record(Settings, keywords), read_record(UserObjects, keywords)
    space = Space(axes, [_constraint(each, scope) for each in one_or_many(given.where)])
    configurations, sampled = space.choose(settings.max_configs, settings.seed)
    reference, oracle = given.reference, None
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
    validator = None if given.validate is None else Validator(given.validate)
    if options.no_compare and (validator or oracle):
        raise UsageError("--no-compare contradicts a validator or a reference function; give one")
    reference_given, executor = isinstance(reference, Mapping), given.executor
    return Job(
        name,
        subject,
        space,
        options,
        settings,
        configurations,
        sampled,
        reference_given,
        oracle,
        validator,
        executor,
    )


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
