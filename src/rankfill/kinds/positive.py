"""Amounts that cannot be negative, such as prices, concentrations and percentages."""

import math
import re
from dataclasses import dataclass
from typing import Self

from rankfill.common.arrays import Floats
from rankfill.kinds import boxcox
from rankfill.kinds.boxcox import PowerChoice
from rankfill.kinds.kind import Kind, Summary

_PERCENTAGE = re.compile(r"%|per ?cent|(?<![a-z])pct(?![a-z])", re.IGNORECASE)


@dataclass(frozen=True)
class Positive(Kind):
    """Zero is allowed. A percentage that is never seen above 100 stops there."""

    low: float = 0.0

    name = "positive"

    @classmethod
    def recognise(cls, summary: Summary) -> Self | None:
        return cls(high=_ceiling(summary)) if summary.size and summary.low >= 0 else None

    def fitted(self, summary: Summary) -> Self:
        if summary.low < 0:
            raise ValueError(f"it holds {summary.low:g}, which is negative")
        return type(self)(high=_ceiling(summary), declared=self.declared)

    @property
    def takes_power(self) -> bool:
        return 0 <= self.low < self.high

    def choose_power(self, values: Floats, shared: bool = False) -> PowerChoice:
        return boxcox.choose_power_transform(values, shared) if self.takes_power else super().choose_power(values)


def _ceiling(summary: Summary) -> float:
    is_percentage = summary.high <= 100 and _PERCENTAGE.search(f"{summary.name} {summary.suffix}")
    return 100.0 if is_percentage else math.inf
