"""The answer where a norm has no closed form."""

from dataclasses import dataclass, field

from rankfill.common.arrays import Array


@dataclass(frozen=True, eq=False)
class Bracket:
    """Bounds on a norm, proven up to rounding. `rows` and `columns` attain one of them; each norm says how."""

    lower: float
    upper: float
    rows: Array = field(repr=False)
    columns: Array = field(repr=False)

    @property
    def gap(self) -> float:
        """The width as a share of the upper bound; zero where the norm is known exactly."""
        return (self.upper - self.lower) / self.upper if self.upper else 0.0

    @property
    def middle(self) -> float:
        return self.lower + (self.upper - self.lower) / 2
