"""The shape of a problem, which decides how it is validated and which models can take it."""

from collections.abc import Callable
from enum import StrEnum

SPARSE_SHARE = 0.25  # of the cells in the rows and columns that have any
# A dense copy of a matrix is affordable up to this many cells, or where one in so many is observed.
_SMALL_MATRIX, _MOST_EMPTY = 1_000_000, 20
_FEWEST_SERIES_PERIODS = 60  # to learn an autoregression from
MOST_PANEL_PERIODS = 300  # a panel's cost goes as their cube


class Regime(StrEnum):
    CLICKS = "clicks"
    """Every observed cell holds one value, so only the mask says anything."""
    SPARSE = "sparse"
    """So few cells are observed that scattered ones, weighted by propensity, stand for the gaps."""
    TABLE = "table"
    """Mostly observed, and in no order."""
    PANEL = "panel"
    """Many units or variables, over few periods."""
    SERIES = "series"
    """Many periods."""

    @property
    def is_sparse(self) -> bool:
        return self in (Regime.CLICKS, Regime.SPARSE)


def is_affordable(observed: int, area: int) -> bool:
    """Whether a dense copy costs little beside the observed cells."""
    return area <= max(_SMALL_MATRIX, _MOST_EMPTY * observed)


def regime_of(
    observed: int,
    shape: tuple[int, int],
    occupied_area: Callable[[], int],
    periods: int,
    trajectories: int | None,
    is_held: bool,
) -> Regime:
    """For values that vary. `occupied_area` is the size of the matrix without its empty rows and columns.

    `periods` is 0 where there is no time. `trajectories` counts the rows or columns that run through them, and is None
    where units are stacked down the rows. `is_held` says that the table was given cell by cell, with its gaps.
    """
    if not (is_held or is_affordable(observed, shape[0] * shape[1])):
        return Regime.SPARSE
    if not periods:
        return Regime.SPARSE if observed < SPARSE_SHARE * occupied_area() else Regime.TABLE
    long_and_few = trajectories is not None and periods >= _FEWEST_SERIES_PERIODS and periods > 2 * trajectories
    return Regime.SERIES if long_and_few or periods > MOST_PANEL_PERIODS else Regime.PANEL
