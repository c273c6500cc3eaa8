"""Between a table's cells and a *stack*: (panels, trajectories, periods).

A trajectory is one unit's or variable's values in the order of time.
"""

import numpy as np

from rankfill.common.arrays import Floats, Integers
from rankfill.data.schema import Order


def times_of(order: Order) -> Floats:
    """Of each period. Where units share too few times, their periods are only counted."""
    times = np.unique(order.times)
    period_count = int(order.periods.max()) + 1
    return times if len(times) == period_count else np.arange(period_count) * step_of(times)


def own_times(order: Order) -> Floats:
    """(units, periods) where the units have times of their own, and otherwise one row. A unit's last time runs on."""
    if not order.has_own_times:
        return times_of(order)[None]
    return np.asarray(np.fmax.accumulate(stacked(order, order.times[:, None])[0], axis=1))


def step_of(times: Floats) -> float:
    """The usual spacing along the last axis."""
    spacings = np.diff(times)
    spacings = spacings[spacings > 0]
    return float(np.quantile(spacings, 0.5, method="lower")) if len(spacings) else 1.0


def _places(order: Order, shape: tuple[int, ...]) -> tuple[Integers, Integers, Integers]:
    """For the grid of a table's cells: each one's panel, trajectory and period."""
    rows = np.arange(shape[0])[:, None]
    columns = np.arange(shape[1])
    if order.axis == "columns":
        # An encoding's further numbers repeat the periods, and each makes a panel of its own.
        panels, periods = np.divmod(columns, len(order.periods))
        return panels, rows, order.periods[periods]
    if order.groups is None:
        only_panel = np.zeros(1, int)
        return only_panel, columns, order.periods[:, None]
    return columns, order.groups[:, None], order.periods[:, None]


def cropped(order: Order, dense: Floats, width: int) -> Floats:
    """Without the rows that have no time, nor the columns past the `width` that was fitted."""
    return dense[:, :width] if order.axis == "columns" else dense[: len(order.times), :width]


def stacked(order: Order, dense: Floats) -> Floats:
    """The table as a stack. Grouped rows make a panel of units for each column; any other table is one panel."""
    places = _places(order, dense.shape)
    stack = np.full([int(indices.max(initial=0)) + 1 for indices in places], np.nan)
    stack[places] = dense
    if order.repeats:  # a gap must not hide the value of another row at its time
        seen = ~np.isnan(dense)
        stack[tuple(np.broadcast_to(indices, dense.shape)[seen] for indices in places)] = dense[seen]
    return stack


def unstacked(order: Order, stack: Floats, shape: tuple[int, ...]) -> Floats:
    """The inverse of `stacked`, for any leading axes."""
    return stack[(..., *_places(order, shape))]
