"""Each variable's Box-Cox choice, as a transform of all the columns."""

from dataclasses import replace

import numpy as np

from rankfill.common.arrays import Floats, Integers
from rankfill.transforms.encoding import Encoding
from rankfill.transforms.transform import Transform

_CEILING = 2.0  # times the largest value: an error in a logarithm would otherwise grow without limit


def power_transform_of(
    transform: Transform, dense: Floats, encoding: Encoding, slots: Integers, pooled: bool
) -> Transform | None:
    """With the power and shift that each variable's kind chooses; None where all choose the identity.

    `dense` has a column for each slot. `pooled` says that the columns measure one thing in one unit, so that they share
    a choice. They share one too wherever the variables are not the columns.
    """
    if transform.has_powers:
        return None
    variables = encoding.variables
    columns = np.arange(encoding.width)
    powers = np.ones(len(transform.powers))
    shifts = np.zeros(len(powers))
    highest = np.zeros(len(powers))
    if variables.axis != "columns" or (
        pooled and variables.columns_where(lambda kind: kind.takes_power, encoding.width).all()
    ):
        powers[:], shifts[:] = variables.common.choose_power(dense, shared=True)
        highest[:] = np.nanmax(dense)
    else:
        for kind, members in variables.grouped("columns", columns):
            if kind.takes_power:
                own = slots[members]
                powers[own], shifts[own] = kind.choose_power(dense[:, own])
                highest[own] = np.nan_to_num(np.fmax.reduce(dense[:, own], axis=0))
    if np.all(powers == 1):
        return None
    bounds = transform.bounds
    ceilings = np.where(powers == 1, bounds.high, np.clip(_CEILING * highest, bounds.low, bounds.high))
    return replace(transform, powers=powers, shifts=shifts, bounds=replace(bounds, high=ceilings))
