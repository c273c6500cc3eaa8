"""A short scale of equally spaced points, such as one to five stars, or 0 and 1."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from rankfill.kinds.kind import Kind, Summary

_MOST_POINTS = 21  # 0 to 10 by halves, or 0 to 100 by fives
_FEWEST_REPEATS = 3  # of a point on average, and of the top point
_TOLERANCE = 1e-3  # of a step, for points that were rounded
# The top point's least share of the values: of any scale, and as a part of an even share for a scale from zero.
_LEAST_TOP_SHARE, _LEAST_TOP_FROM_ZERO = 0.005, 0.25


@dataclass(frozen=True)
class Rating(Kind):
    """Fills are means within the scale, and draws are its points."""

    name = "rating"

    @classmethod
    def recognise(cls, summary: Summary) -> Self | None:
        """A few equally spaced, heavily repeated points, whose top is a ceiling and not a tail."""
        tally = summary.tally
        if tally is None or not 2 <= len(tally) <= _MOST_POINTS or summary.size < _FEWEST_REPEATS * len(tally):
            return None
        points = sorted(tally)
        steps = np.diff(points)
        if np.ptp(steps) > _TOLERANCE * steps[0]:
            return None
        # Counts also start at zero, and thin out. So a scale from zero must show more at its top.
        from_zero = points[0] == 0 and len(points) > 2
        least_share = _LEAST_TOP_FROM_ZERO / len(points) if from_zero else _LEAST_TOP_SHARE
        if tally[points[-1]] < max(_FEWEST_REPEATS, least_share * summary.size) and points != [0, 1]:
            return None
        return cls(points[0], points[-1], (points[-1] - points[0]) / len(steps))

    def fitted(self, summary: Summary) -> Self:
        """From the lowest value to the highest. Points between them may have gone unused."""
        if not summary.size:
            return super().fitted(summary)
        step = 1.0 if summary.whole else 0.0
        if summary.tally is not None and len(summary.tally) > 1:
            gaps = np.diff(sorted(summary.tally))
            multiples = gaps / gaps.min()
            if np.allclose(multiples, np.round(multiples), rtol=0, atol=_TOLERANCE):
                step = (summary.high - summary.low) / float(np.round(multiples).sum())
        return type(self)(summary.low, summary.high, step, declared=self.declared)
