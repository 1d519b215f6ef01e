"""A check run at two revisions, or on two interpreters."""

from typing import Any, Literal

from perfnb.model.record import Record

Arm = Literal["baseline", "candidate"]

SHARED_FIELDS = (
    "workload",
    "model_identity",
    "input_identity",
    "cache_state",
    "allocation_policy",
    "timed_scope",
    "hardware_identity",
    "oracle_identity",
)
ARM_FIELDS = (
    "source_revision",
    "source_tree_sha256",
    "binary_sha256",
    "native_hashes",
    "compiler_sha256",
    "toolchain_identity",
    "build_environment",
)


class Process(Record, frozen=True):
    """One kernel of a pair."""

    peak_bytes: int | None
    binary_sha256: str
    runtime_sha256: dict[str, str]


class ProcessPair(Record, frozen=True):
    rounds: int
    """How many of the measurement's rounds belong to this pair. Rounds are numbered across all pairs."""
    baseline: Process
    candidate: Process


class Slowdown(Record, frozen=True):
    """A function or a line of the working tree, and its own seconds in one run on each side."""

    file: str
    function: str
    before: float
    after: float
    line: int | None = None
    source: str = ""


class Revisions(Record, frozen=True):
    """The details of a comparison of revisions.

    The measurement's two variants are its sides, baseline first.
    """

    manifest: dict[str, Any]
    """What was compared, as ``validate_identity`` reads it."""
    pairs: tuple[ProcessPair, ...] = ()
    looks: tuple[int, ...] = (3,)
    """The pair counts at which the comparison could have stopped. The error rate is shared between them."""
    time_threshold: float = 0.10
    modules: dict[str, tuple[str, ...]] = {}  # noqa: RUF012 (msgspec copies it)
    """By arm: the files that it imported from its own copy of the repository."""
    own_benchmarks: bool = False
    """Whether each side ran its own revision's notebook and benchmark files, and not the working tree's."""
    slower_functions: tuple[Slowdown, ...] = ()
    slower_lines: tuple[Slowdown, ...] = ()
    """The lines that got slower. Like the functions, they are sorted by growth, largest first."""

    def __post_init__(self) -> None:
        if not self.looks or any(pair.rounds < 1 for pair in self.pairs):
            raise ValueError("a comparison of revisions has no looks, or a pair without a round")

    @property
    def is_runtime(self) -> bool:
        return self.manifest.get("comparison_kind") == "runtime"


class Assessment(Record, frozen=True):
    """What ``assess_pairs`` says of one variant's run records."""

    variant: str
    kind: Literal["control", "primary", "memory", "runtime"]
    accepted: bool
    reasons: tuple[str, ...]
    median_ratio: float | None
    limit: float | None
    """This and the ratio are ``None`` if the runs were rejected as invalid."""
