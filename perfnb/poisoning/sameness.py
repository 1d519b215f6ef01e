"""Whether a poisoned run gave the value that a plain one did."""

from typing import Any, NamedTuple

from perfnb.equivalence.equality import Comparer
from perfnb.equivalence.numbers import Tolerance
from perfnb.equivalence.shapes import freeze
from perfnb.state.layout import ATOMS


class Sameness(NamedTuple):
    tolerance: Tolerance
    read_limit_bytes: float

    def frozen(self, value: Any) -> Any:
        """Freeze a value, or return ``None`` if it cannot be read. Comparing the results will say why."""

        def reading(size: int) -> None:
            if size > self.read_limit_bytes:
                raise OverflowError

        try:
            return value if type(value) in ATOMS else freeze(value, reading)
        except Exception:
            return None

    def agree(self, one: Any, other: Any) -> bool:
        if type(one) in ATOMS and type(other) is type(one) and one == other:
            return True
        return not Comparer(self.tolerance).difference(one, other, "")
