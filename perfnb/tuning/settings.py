"""The options that only a search takes. Each field declares its own flag."""

from typing import Annotated, Any, NamedTuple

from perfnb.model import flags
from perfnb.model.errors import UsageError
from perfnb.model.flags import Flag
from perfnb.model.reasons import Kind, Reason


def _read_limit(flag: str, value: object) -> float:
    """Unlike other sizes, it may be infinite."""
    limit = flags.size(flag, value) if isinstance(value, str) else value
    if isinstance(limit, bool) or not isinstance(limit, int | float) or not limit >= 0:
        raise UsageError(f"{flag} takes a size, such as 2GB, not {limit!r}")
    return float(limit)


def _trial_timeout(flag: str, value: object) -> float:
    if not (seconds := flags.seconds(flag, value)):
        raise UsageError(f"{flag} takes a time above zero, such as 30s, not {value!r}")
    return float(seconds)


def _executor(flag: str, value: object) -> object:
    if not callable(getattr(value, "submit", None)):
        raise UsageError(
            f"executor takes a Dask client or a concurrent.futures executor, not {type(value).__name__}"
        )
    return value


class Settings(NamedTuple):
    """The plain values, which are also sent to workers."""

    strict: Annotated[
        bool,
        Flag("--no-strict", "name a winner even where the results cannot be checked", keywords=("strict",)),
    ] = True
    warmups: Annotated[int, Flag("--warmups N", "untimed runs of each configuration", flags.whole(0))] = 3
    samples: Annotated[int, Flag("--samples N", "the fewest samples of each contender", flags.whole(1))] = 10
    max_configs: Annotated[
        int, Flag("--max-configs N", "sample a space that has more", flags.whole(1, 1_000_000))
    ] = 4096
    seed: Annotated[int, Flag("--seed N", "chooses that sample", flags.whole(0, 2**64))] = 0
    read_limit_bytes: Annotated[
        float,
        Flag(
            "--read-limit SIZE", "the most to read back from a GPU for one check (default: 1GiB)", _read_limit
        ),
    ] = 2.0**30
    trial_timeout: Annotated[
        float | None,
        Flag(
            "--trial-timeout T",
            "the longest that a configuration's set-up or run may take (default: from the reference's time)",
            _trial_timeout,
        ),
    ] = None
    fresh: Annotated[bool, Flag("--fresh", "search anew, whatever the cache holds")] = False
    cache: Annotated[bool, Flag("--no-cache", "neither read nor write the cache", keywords=("cache",))] = True

    @property
    def out_of_time(self) -> Reason:
        return Reason(Kind.OUT_OF_TIME_RESUMABLE if self.cache and not self.fresh else Kind.OUT_OF_TIME)


class UserObjects(NamedTuple):
    """The options whose values are the user's own code and objects."""

    where: Annotated[
        Any,
        Flag(
            "--where EXPR",
            "try only the configurations for which this expression or function holds",
            flags.unchanged,
            repeatable=True,
            syntax="expression",
        ),
    ] = ()
    reference: Annotated[
        Any,
        Flag(
            "--reference X",
            "the configuration that is right, as block=64,unroll=1 or a dict, or a function that gives the "
            "right answer (default: the first configuration)",
            flags.unchanged,
            syntax="object",
        ),
    ] = None
    validate: Annotated[
        Any,
        Flag(
            "--validate X",
            "a function that checks a run's value; in the magic, also an expression that must then hold",
            flags.unchanged,
            syntax="expression",
        ),
    ] = None
    executor: Annotated[
        Any,
        Flag(
            "--executor X",
            "a Dask client or concurrent.futures executor for the first rounds",
            _executor,
            syntax="object",
        ),
    ] = None
