"""Stacking weights for ensembles of mixtures, from their out-of-bag errors."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from rankfill.common.arrays import Booleans, Floats, Integers
from rankfill.methods.mixture.ensemble import Ensemble
from rankfill.methods.mixture.scorer import as_scores
from rankfill.methods.stacking import column_grams, owners_and_units, shrunk_weights
from rankfill.methods.training import Training
from rankfill.transforms.transform import Transform

_MOST_CELLS = 25_000
_MOST_PASSES = 8
_EXCESS_SHARE = 0.5  # of the members' excess disagreement, to take back from their squared error


@dataclass(frozen=True, eq=False)
class OutOfBag:
    """The observed cells of the first training rows, at `rows` and `columns`, whose scores are `truth`.

    Each is hidden in one of a few passes. `masked` (passes, rows, columns) has a copy of the rows for each pass.
    """

    transform: Transform
    categories: list[Integers]
    rows: Integers
    columns: Integers
    passes: Integers
    truth: Floats
    masked: Floats

    @classmethod
    def of(cls, training: Training) -> Self:
        categories = [category.slots for category in training.categories if not category.is_coded]
        variables = [*training.numbers, *categories]
        dense, transform = training.dense[: 1 + _MOST_CELLS // max(len(variables), 1)], training.transform
        pass_count = min(max(len(variables), 1), _MOST_PASSES)
        in_turn = np.tile(np.arange(len(variables)) % pass_count, (len(dense), 1))
        pass_by_variable = np.random.default_rng(0).permuted(in_turn, axis=1)
        passes = np.full(dense.shape, -1)
        for slots, pass_by_row in zip(variables, pass_by_variable.T, strict=True):
            passes[:, slots] = pass_by_row[:, None]

        # A row with nothing left tells no ensemble from another.
        is_seen = ~np.isnan(dense) & (passes >= 0) & (transform.scales[: dense.shape[1]] > 0)
        has_several = np.sum(is_seen[:, [slots[0] for slots in variables]], axis=1, keepdims=True) > 1
        rows, columns = np.nonzero(is_seen & has_several)
        truth = transform.scores(dense[rows, columns], columns)
        masked = np.where(passes == np.arange(pass_count)[:, None, None], np.nan, dense)
        return cls(transform, categories, rows, columns, passes[rows, columns], truth, masked)

    def errors(self, ensemble: Ensemble, bags: Booleans) -> Floats:
        """(2, cells): the errors of the members that never saw each row, or NaN for none, and their excess variance."""
        pass_count, height, width = self.masked.shape
        out_of_bag = ~bags[:height] | (len(bags) < 2)
        is_judged = np.asarray(out_of_bag.any(axis=1))
        cells = np.flatnonzero(is_judged[self.rows])
        rows, columns = self.rows[cells], self.columns[cells]

        places = np.zeros(width, int)
        places[ensemble.slots] = np.arange(len(ensemble.slots))
        masked_rows = self.passes[cells] * is_judged.sum() + np.cumsum(is_judged)[rows] - 1
        masked = self.masked[:, is_judged].reshape(-1, width)
        moments = ensemble.moments(
            masked, np.tile(out_of_bag[is_judged], (pass_count, 1)), (masked_rows, places[columns])
        )
        scores, between_members, _ = as_scores(moments, self.transform, columns)

        # The mean of the few members that did not see a row varies more than the mean of all of them will.
        member_counts = out_of_bag.sum(axis=1)[rows]
        excess = between_members / np.maximum(member_counts - 1, 1) * (1 - member_counts / ensemble.members)
        found = np.full((2, len(self.rows)), np.nan)
        found[:, cells] = scores - self.truth[cells], excess
        return found

    def weights(self, found: Floats) -> tuple[Floats, float]:
        """From several ensembles' `errors`: their weights by column slot, and their loss over that of the first."""
        is_comparable = ~np.isnan(found[:, 0]).any(axis=0)
        errors, excess = found[:, :, is_comparable].transpose(1, 0, 2)
        columns = self.columns[is_comparable]
        width = len(self.transform.scales)
        owners, units = owners_and_units(self.categories, self.transform.scales)
        cell_owners, cell_weights = owners[columns], units[columns] ** 2
        grams = column_grams(errors, cell_owners, cell_weights, width)
        for number, ensemble_excess in enumerate(excess):
            column_excess = np.bincount(cell_owners, ensemble_excess * cell_weights, width)
            grams[:, number, number] -= _EXCESS_SHARE * np.minimum(column_excess, 0.3 * grams[:, number, number])

        counts = np.bincount(cell_owners, minlength=width) / np.maximum(np.bincount(owners, minlength=width), 1)
        table_gram = grams.sum(axis=0) / max(counts.sum(), 1) + 1e-12 * np.eye(len(errors))
        weights = shrunk_weights(table_gram, grams, counts)
        loss = np.einsum("ic,cij,jc->", weights, grams, weights) / max(grams[:, 0, 0].sum(), 1e-300)
        return weights[:, owners], float(loss)
