"""An id, a code or a date in numbers, which is fitted only because it explains other columns."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from rankfill.common.arrays import Floats
from rankfill.kinds.kind import Kind, Summary


@dataclass(frozen=True)
class Key(Kind):
    """It is no amount, so that it is never filled, scored, bounded or put on the log scale.

    Next year's ids continue no trend of this year's, so a value outside the fitted ones says nothing.
    """

    name = "key"

    def fitted(self, summary: Summary) -> Self:
        return type(self)(summary.low, summary.high, declared=self.declared) if summary.size else self

    @property
    def is_encoded(self) -> bool:
        return True

    def encode(self, values: Floats) -> Floats:
        return np.where((values >= self.low) & (values <= self.high), values, np.nan)[:, None]
