"""A golden trace: the counts that a check had when someone last accepted them."""

from perfnb.model.record import Record


class GoldenVariant(Record, frozen=True):
    metrics: dict[str, float]
    """The figures, by metric name. An absent metric was not measured, and is not gated."""
    lines: dict[str, dict[int, int]] = {}  # noqa: RUF012 (msgspec copies it)
    """For each syscall, its calls by line. These help explain a regression, and are not gated."""

    def __post_init__(self) -> None:
        if not all(0 <= value < 1e30 for value in self.metrics.values()):
            raise ValueError("a metric is negative or too large")


class Golden(Record, frozen=True):
    name: str
    variants: dict[str, GoldenVariant]
    machine: dict[str, str] = {}  # noqa: RUF012
    """The machine properties that must match for stored times to be comparable."""
    project: str = ".."
    """The project's root, relative to the golden folder."""
    notebook: str | None = None
    """Where the check lives, relative to the project's root."""

    def variant_for(self, name: str, *, only: bool) -> GoldenVariant | None:
        """Find a variant's stored figures. A check's ``only`` judged variant matches even after a rename."""
        if only and len(self.variants) == 1:
            return next(iter(self.variants.values()))
        return self.variants.get(name)
