"""Whole numbers from zero up."""

from dataclasses import dataclass
from typing import Self

from rankfill.kinds.kind import Summary
from rankfill.kinds.positive import Positive


@dataclass(frozen=True)
class Count(Positive):
    """Draws are whole. Fills are means, and so are not."""

    step: float = 1.0

    name = "count"

    @classmethod
    def recognise(cls, summary: Summary) -> Self | None:
        return super().recognise(summary) if summary.whole else None

    def fitted(self, summary: Summary) -> Self:
        if not summary.whole:
            raise ValueError("some of its values are not whole numbers")
        return super().fitted(summary)
