"""How well lists and orders of columns agree with the held-out cells that were liked."""

from dataclasses import dataclass, replace

import numpy as np

from rankfill.common.arrays import Booleans, Floats, Integers
from rankfill.data.matrix import Matrix
from rankfill.model.model import AlignedData, Model
from rankfill.recommend.recommender import Recommender, cells_of, with_ease

LENGTH = 10
POPULARITY = "popularity"
_MOST_ROWS = 20_000
_DISCOUNTS = 1 / np.log2(np.arange(LENGTH) + 2)


@dataclass(frozen=True)
class ListScore:
    """Means over rows, for lists of ten.

    `auc` is the probability that a liked test cell is put above one of its row that was not liked.
    """

    ndcg: float
    recall: float
    auc: float | None


def least_liked(data: Matrix) -> float:
    """The top quarter of a rating scale, as 4 and 5 are; otherwise the upper half of the values."""
    variables = data.schema.variables
    scale = variables.common
    return float(scale.low + 0.75 * (scale.high - scale.low) if variables.are_ratings else np.median(data.values))


def _auc(rows: Integers, liked: Booleans, scores: Floats) -> float | None:
    """The mean of Mann and Whitney's statistic, over the rows that have both a liked cell and another."""
    _, ties, tie_sizes = np.unique(np.column_stack([rows, scores]), axis=0, return_inverse=True, return_counts=True)
    counts = np.bincount(rows)
    midranks = (np.cumsum(tie_sizes) - (tie_sizes + 1) / 2)[ties.ravel()]
    ranks_in_row = midranks - (np.cumsum(counts) - counts)[rows]

    liked_counts = np.bincount(rows, liked)
    has_both = (liked_counts > 0) & (liked_counts < counts)
    if not has_both.any():
        return None
    wins = np.bincount(rows, ranks_in_row * liked) - liked_counts * (liked_counts - 1) / 2
    pairs = liked_counts * (counts - liked_counts)
    return float(np.mean(wins[has_both] / pairs[has_both]))


class RankingScorer:
    """A held-out cell counts if it was liked, and its row and column both have cells in training.

    The held-out cells go by position in `train`, where −1 is an id that it lacks.
    """

    def __init__(
        self,
        train: Matrix,
        rows: Integers,
        columns: Integers,
        values: Floats,
        with_auc: bool,
        random: np.random.Generator,
    ) -> None:
        row_counts = np.bincount(train.rows, minlength=train.shape[0] + 1)
        column_counts = np.bincount(train.columns, minlength=train.shape[1] + 1)
        self._rows = rows
        self._popularities = column_counts[columns].astype(float)
        self._known = (row_counts[rows] > 0) & (column_counts[columns] > 0)
        self._liked = values >= least_liked(train)
        self._with_auc = with_auc
        self._wanted = train.marking(rows[self._known & self._liked], columns[self._known & self._liked])
        self._first: Recommender | None = None
        self.scored_rows = np.sort(random.permutation(np.unique(self._wanted.rows))[:_MOST_ROWS]).astype(np.int64)

    def _scored(self, recommender: Recommender, predictions: Floats) -> ListScore:
        rows, columns, ranks, _ = recommender.best(self.scored_rows, LENGTH)
        hits = self._wanted.find(rows, columns) >= 0
        height = self._wanted.shape[0]
        wanted_counts = np.bincount(self._wanted.rows)[self.scored_rows]
        gains = np.bincount(rows, hits * _DISCOUNTS[ranks - 1], height)[self.scored_rows]
        ideal_gains = np.cumsum(_DISCOUNTS)[np.minimum(wanted_counts, LENGTH) - 1]
        recalls = np.bincount(rows, hits, height)[self.scored_rows] / wanted_counts
        known = self._known
        auc = _auc(self._rows[known], self._liked[known], predictions[known]) if self._with_auc else None
        return ListScore(float(np.mean(gains / ideal_gains)), float(recalls.mean()), auc)

    def of_model(self, model: Model, aligned: AlignedData, predictions: Floats) -> ListScore:
        """All methods share what rows choose, so it is learned once."""
        if self._first is None:
            model = with_ease(model, cells_of(model, aligned))
        else:
            model = replace(model, ease=self._first.model.ease)
        recommender = Recommender(model, aligned)
        self._first = self._first or recommender
        return self._scored(recommender, predictions)

    def of_popularity(self) -> ListScore:
        assert self._first is not None
        return self._scored(self._first.by_popularity(), self._popularities)
