"""Each variable's Box-Cox choice, as a transform of all the columns."""

from dataclasses import replace

import numpy as np

from rankfill.common.arrays import Floats, Integers
from rankfill.transforms.encoding import Encoding
from rankfill.transforms.transform import Transform

_CEILING = 1.85  # times the largest value, or more: an error in a logarithm would otherwise grow without limit
# In log-likelihood a value, about that of a skewness of 0.8. Where no variable gains so much, fitting on a second scale
# doubles the time and wins nothing on the corpus.
_LEAST_GAIN = 0.05


def power_transform_of(
    transform: Transform, dense: Floats, encoding: Encoding, slots: Integers, pooled: bool
) -> Transform | None:
    """With the power and shift that each variable's kind chooses; None where none gains much by it.

    `dense` has a column for each slot. `pooled` says that the columns measure one thing in one unit, so that they share
    a choice. They share one too wherever the variables are not the columns.
    """
    if transform.has_powers:
        return None
    variables = encoding.variables
    powers = np.ones(len(transform.powers))
    shifts, gains, highest = np.zeros((3, len(powers)))
    all_take_power = variables.columns_where(lambda kind: kind.takes_power, encoding.width).all()
    if variables.axis != "columns" or (pooled and all_take_power):
        powers[:], shifts[:], gains[:] = variables.common.choose_power(dense, shared=True)
        highest[:] = _ceilings(dense.reshape(-1, 1))
    else:
        for kind, columns in variables.grouped("columns", np.arange(encoding.width)):
            if kind.takes_power:
                own = slots[columns]
                powers[own], shifts[own], gains[own] = kind.choose_power(dense[:, own])
                highest[own] = _ceilings(dense[:, own])
    if gains.max() < _LEAST_GAIN:
        return None
    bounds = transform.bounds
    ceilings = np.where(powers == 1, bounds.high, np.clip(highest, bounds.low, bounds.high))
    return replace(transform, powers=powers, shifts=shifts, bounds=replace(bounds, high=ceilings))


def _ceilings(values: Floats) -> Floats:
    """For each column, in quarter octaves above its mean, so that a model without its rows keeps no exact extreme."""
    means = np.nansum(values, axis=0) / np.maximum(np.sum(~np.isnan(values), axis=0), 1)
    ratios = np.nan_to_num(np.fmax.reduce(values, axis=0)) / np.where(means > 0, means, np.inf)
    return np.asarray(means * 2 ** (np.ceil(4 * np.log2(_CEILING * np.maximum(ratios, 1))) / 4))
