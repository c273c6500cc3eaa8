"""A Gaussian blurs a spike or a sharp edge. Mapping its draws' quantiles to the real values' brings them back."""

from dataclasses import dataclass

import numpy as np

from rankfill.common.arrays import Floats, Integers
from rankfill.methods.mixture.drawing import completed
from rankfill.methods.mixture.ensemble import Ensemble

_ROWS_A_COLUMN, _MOST_ROWS = 4_000, 60_000  # to draw again, for one column and for all
_ENOUGH_VALUES = 1_000  # to know a column's distribution by. Fewer count in proportion
_JITTER = 1e-9  # in standard deviations. It spreads tied draws over all the quantiles that they share


@dataclass(frozen=True, eq=False)
class QuantileMap:
    """From the sorted `drawn` values of some observed cells to their sorted `real` ones, trusted by a `share`."""

    drawn: Floats
    real: Floats
    share: float

    def apply(self, values: Floats, random: np.random.Generator) -> Floats:
        """Past either end of the map, a value keeps its distance from that end."""
        jittered = random.normal(values, _JITTER * self.real.std())
        clipped = np.clip(jittered, self.drawn[0], self.drawn[-1])
        return np.asarray(jittered + self.share * (np.interp(jittered, self.drawn, self.real) - clipped))


def quantile_maps(
    ensemble: Ensemble, sample: Floats, slots: Integers, random: np.random.Generator
) -> dict[int, QuantileMap]:
    """For each of these slots that has a value in the `sample`, from its observed cells drawn again.

    Only one cell of a row is hidden. Under MAR the others say why the row has that cell, and without them its draws
    would be those of the whole population.
    """
    slots = slots[~np.isnan(sample[:, slots]).all(axis=0)]
    if not len(slots):
        return {}
    count = min(_ROWS_A_COLUMN, _MOST_ROWS // len(slots))
    seen = [np.flatnonzero(~np.isnan(sample[:, slot])) for slot in slots]
    rows = np.concatenate([np.resize(own, count) for own in seen])
    columns = np.repeat(slots, count)

    # The members take turns, so that no one member's error passes into every draw.
    drawn = np.empty(len(rows))
    for member, cells in enumerate(np.array_split(random.permutation(len(rows)), ensemble.members)):
        masked = sample[rows[cells]]
        hidden = np.arange(len(cells)), columns[cells]
        masked[hidden] = np.nan
        drawn[cells] = completed(ensemble, masked, member, random)[hidden]

    maps = {}
    by_slot = zip(slots.tolist(), seen, drawn.reshape(-1, count), sample[rows, columns].reshape(-1, count), strict=True)
    for slot, own_rows, own_drawn, real in by_slot:
        share = min(len(own_rows) / _ENOUGH_VALUES, 1)
        maps[slot] = QuantileMap(np.sort(random.normal(own_drawn, _JITTER * real.std())), np.sort(real), share)
    return maps
