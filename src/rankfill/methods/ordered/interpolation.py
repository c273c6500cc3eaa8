"""Straight lines across the gaps: the plain fill that any model of time must beat."""

import numpy as np

from rankfill.common.arrays import Floats
from rankfill.data.schema import Order
from rankfill.methods.ordered import grid


def interpolated(order: Order, dense: Floats) -> Floats:
    """Each trajectory's first and last values run on. One with no value keeps its gaps."""
    stack = grid.stacked(order, dense)
    times = np.broadcast_to(grid.own_times(order), stack.shape)
    periods = np.arange(stack.shape[2])
    seen = ~np.isnan(stack)
    before = np.maximum.accumulate(np.where(seen, periods, -1), axis=2)
    after = np.minimum.accumulate(np.where(seen, periods, len(periods))[..., ::-1], axis=2)[..., ::-1]
    before, after = np.where(before < 0, after, before), np.where(after == len(periods), before, after)

    (first, last), (start, end) = (
        [np.take_along_axis(each, np.clip(ends, 0, len(periods) - 1), axis=2) for ends in (before, after)]
        for each in (stack, times)
    )
    shares = np.divide(times - start, end - start, out=np.zeros(stack.shape), where=end > start)
    return grid.unstacked(order, first + shares * (last - first), dense.shape)
