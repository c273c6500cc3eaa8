"""The model of one variable given the others: the Gaussian's prediction, effects of rare levels, and boosted trees.

The trees' features are the row as the Gaussian completes it without the variable. They never see the mask, so they
cannot extrapolate from a pattern of gaps that no row with the variable has.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
from scipy.special import ndtri

from rankfill.common.arrays import Floats, Integers
from rankfill.common.settings import require
from rankfill.kinds.category import draw_levels
from rankfill.methods.training import Nominal
from rankfill.methods.trees.boosting import Binned, Forest, boost, softmax

_FOLDS = 5  # each member of a forest is stopped on one
_MOST_LEVELS = 256  # the commonest, among which a category is predicted
_LEAST_SHARE = 0.25  # of a level's own share, for the probability that the trees start from
# The residuals' distribution is kept as this many slices, in bands of the prediction with at least so many rows each.
_SLICES, _BAND_ROWS, _MOST_BANDS = 32, 150, 8
_PRIOR_RESIDUALS = ndtri((np.arange(8) + 0.5) / 8)  # the Gaussian's own, which stand in where the rows are few


class Evidence(NamedTuple):
    """What some rows say of one variable, without its own cells.

    `means` (rows, outputs) are the Gaussian's, for a number's score or for the levels' probabilities. `deviations` are
    its standard deviations. `groups` (rows, groupings) has the levels of the categories that it does not hold whole.
    """

    features: Floats
    means: Floats
    deviations: Floats
    groups: Integers


class _Effects(NamedTuple):
    """For each grouping, a table and the share of the variance that it leaves; and the rows' means, out of sample."""

    tables: tuple[Floats, ...]
    shares_left: Floats
    means: Floats


def _shrunken_means(residuals: Floats, levels: Integers, level_count: int) -> tuple[Floats, Floats]:
    """Each level's random effect, then a zero for gaps; and for each row, its level's effect learned without it."""
    known = levels >= 0
    counts = np.bincount(levels[known], minlength=level_count + 1)[:, None]
    sums = np.zeros((level_count + 1, residuals.shape[1]))
    np.add.at(sums, levels[known], residuals[known])

    # The two variances, by the method of moments.
    occupied = np.count_nonzero(counts)
    between = np.sum(sums**2 / np.maximum(counts, 1))
    noise = max(np.sum(residuals[known] ** 2) - between, 1e-12) / max(known.sum() - occupied, 1)
    variance = (between - occupied * noise) / max(known.sum(), 1)
    if variance <= 0 or known.sum() == occupied:
        return sums[-1:], np.zeros(residuals.shape)
    prior_rows = noise / variance
    left_out = (sums[levels] - residuals) / (np.maximum(counts[levels] - 1, 0) + prior_rows)
    return sums / (counts + prior_rows), left_out * known[:, None]


def _fit_effects(evidence: Evidence, targets: Floats, level_counts: list[int]) -> _Effects:
    means = evidence.means
    tables = []
    shares_left = []
    for levels, level_count in zip(evidence.groups.T, level_counts, strict=True):
        residuals = targets - means
        table, left_out = _shrunken_means(residuals, levels, level_count)
        before, after = (np.sum(errors[levels >= 0] ** 2) + 1e-12 for errors in (residuals, residuals - left_out))
        tables.append(table.astype(np.float32))
        shares_left.append(after / before)
        means = means + left_out
    return _Effects(tuple(tables), np.array(shares_left), means)


def _deviations(evidence: Evidence, shares_left: Floats) -> Floats:
    """The Gaussian's, less what the effects of each row's known levels explain."""
    return np.asarray(evidence.deviations * np.sqrt(np.prod(np.where(evidence.groups >= 0, shares_left, 1), axis=1)))


def _with_effects(evidence: Evidence, effects: tuple[Floats, ...]) -> Floats:
    means = evidence.means
    for levels, table in zip(evidence.groups.T, effects, strict=True):
        means = means + table[np.minimum(levels, len(table) - 1)]
    return means


def _bagged(
    features: Floats, targets: Floats, offsets: Floats, members: int, random: np.random.Generator
) -> tuple[Forest, Integers, Floats]:
    """The mean of several boosted fits; the rows that stopped them; and those rows' scores, with their offsets."""
    binned = Binned.of(features)
    folds = random.permutation(len(features)) % _FOLDS
    fits = [boost(binned, targets, offsets, folds == member, random) for member in range(members)]
    held = np.concatenate([np.flatnonzero(folds == member) for member in range(members)])
    return Forest.average([forest for forest, _ in fits]), held, np.vstack([scores for _, scores in fits])


@dataclass(frozen=True, eq=False)
class NumberModel:
    """`residuals` (bands, slices) has out-of-sample errors over their deviations, in bands cut at `edges`."""

    slot: int
    effects: tuple[Floats, ...]
    shares_left: Floats
    forest: Forest
    edges: Floats
    residuals: Floats

    @classmethod
    def fit(
        cls,
        slot: int,
        evidence: Evidence,
        scores: Floats,
        level_counts: list[int],
        members: int,
        random: np.random.Generator,
    ) -> Self:
        targets = scores[:, None]
        effects, shares_left, offsets = _fit_effects(evidence, targets, level_counts)
        forest, held, predictions = _bagged(evidence.features, targets, offsets, members, random)

        order = np.argsort(predictions[:, 0], kind="stable")
        errors = ((scores[held] - predictions[:, 0]) / _deviations(evidence, shares_left)[held])[order]
        band_count = int(np.clip(len(held) // _BAND_ROWS, 1, _MOST_BANDS))
        edges = np.quantile(predictions, np.arange(1, band_count) / band_count)
        residuals = np.array([_slice_means(band) for band in np.array_split(errors, band_count)])
        return cls(slot, effects, shares_left, forest, edges, residuals)

    @property
    def slots(self) -> Integers:
        return np.array([self.slot])

    def _means(self, evidence: Evidence) -> tuple[Floats, Integers]:
        """With the band of each."""
        means = (_with_effects(evidence, self.effects) + self.forest.predict(evidence.features))[:, 0]
        return means, np.searchsorted(self.edges, means)

    def moments(self, evidence: Evidence) -> tuple[Floats, Floats]:
        means, bands = self._means(evidence)
        return means, np.mean(self.residuals**2, axis=1)[bands] * _deviations(evidence, self.shares_left) ** 2

    def draw(self, evidence: Evidence, random: np.random.Generator) -> Floats:
        means, bands = self._means(evidence)
        centred = self.residuals - self.residuals.mean(axis=1, keepdims=True)
        slices = random.integers(centred.shape[1], size=len(means))
        return np.asarray(means + _deviations(evidence, self.shares_left) * centred[bands, slices])

    def verify(self, width: int, feature_count: int) -> None:
        require(0 <= self.slot < width and self.edges.ndim == 1)
        require(self.shares_left.shape == (len(self.effects),) and np.all(self.shares_left > 0))
        require(self.residuals.shape == (len(self.edges) + 1, _SLICES))
        require(all(len(table) and table.shape[1:] == (1,) for table in self.effects))
        self.forest.verify(feature_count, 1)


def _slice_means(errors: Floats) -> Floats:
    """The mean of each of some equal slices of the sorted errors."""
    ordered = np.sort(np.concatenate([errors, _PRIOR_RESIDUALS]))
    return np.asarray(np.repeat(ordered, _SLICES).reshape(_SLICES, -1).mean(axis=1))


@dataclass(frozen=True, eq=False)
class CategoryModel:
    """It predicts among some `levels`, which have these `shares` of the rows."""

    category: Nominal
    levels: Integers
    shares: Floats
    effects: tuple[Floats, ...] = ()
    forest: Forest | None = None

    @classmethod
    def of(cls, category: Nominal, observed: Integers) -> Self:
        """With nothing learned but the shares."""
        counts = np.bincount(observed, minlength=category.level_count) + 0.01
        levels = np.sort(np.argsort(-counts, kind="stable")[:_MOST_LEVELS])
        return cls(category, levels, counts[levels] / counts[levels].sum())

    def fitted(
        self, evidence: Evidence, observed: Integers, level_counts: list[int], members: int, random: np.random.Generator
    ) -> Self:
        targets = (observed[:, None] == self.levels).astype(np.float32)
        effects, _, means = _fit_effects(evidence, targets, level_counts)
        # An indicator is a noisy target, so a category has more members than a number.
        forest, _, _ = _bagged(evidence.features, targets, self._offsets(means), min(2 * members, _FOLDS), random)
        return replace(self, effects=effects, forest=forest)

    @property
    def slots(self) -> Integers:
        return self.category.slots

    def _offsets(self, means: Floats) -> Floats:
        return np.asarray(np.log(np.maximum(means, _LEAST_SHARE * self.shares)))

    def probabilities(self, evidence: Evidence) -> Floats:
        assert self.forest is not None
        return softmax(self._offsets(_with_effects(evidence, self.effects)) + self.forest.predict(evidence.features))

    def expected(self, evidence: Evidence) -> Floats:
        """In the category's encoding: the indicators' probabilities, or the code of the likeliest level."""
        probabilities = self.probabilities(evidence)
        if self.category.is_coded:
            return self.category.encode(self.levels[probabilities.argmax(axis=1)])
        return probabilities[:, :-1]

    def draw(self, evidence: Evidence, random: np.random.Generator) -> Floats:
        return self.category.encode(self.levels[draw_levels(self.probabilities(evidence), random)])

    def verify(self, width: int, feature_count: int) -> None:
        self.category.verify(width)
        count = len(self.levels)
        require(self.levels.shape == self.shares.shape == (count,) and self.shares.min() > 0)
        require(self.levels.min() >= 0 and self.levels.max() < self.category.level_count)
        require(self.category.is_coded or np.array_equal(self.levels, np.arange(self.category.level_count)))
        require(all(len(table) and table.shape[1:] == (count,) for table in self.effects))
        assert self.forest is not None
        self.forest.verify(feature_count, count)
