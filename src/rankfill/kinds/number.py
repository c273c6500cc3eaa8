"""Any real number."""

from dataclasses import dataclass
from typing import Self

from rankfill.kinds.kind import Kind, Summary


@dataclass(frozen=True)
class Number(Kind):
    """An inferred one draws whole numbers if it has only those. A declared one draws any."""

    name = "number"

    @classmethod
    def recognise(cls, summary: Summary) -> Self:
        return cls(step=1.0 if summary.whole and summary.size else 0.0)
