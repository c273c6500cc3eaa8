"""How well lists and orders of columns agree with the held-out cells that were liked."""

from dataclasses import dataclass, replace

import numpy as np

from rankfill.common.arrays import Booleans, Floats, Integers
from rankfill.completion.answers import AlignedData
from rankfill.completion.completion import Completion
from rankfill.evaluation.splits import Split
from rankfill.recommend import recommender as recommending
from rankfill.transforms.bounds import Bounds

LENGTH = 10
POPULARITY = "popularity"
_MOST_ROWS = 20_000
_DISCOUNTS = 1 / np.log2(np.arange(LENGTH) + 2)


@dataclass(frozen=True)
class ListScore:
    """Means over rows, for lists of ten. `auc` is the chance that a liked test cell is put above another of its row."""

    ndcg: float
    recall: float
    auc: float | None


def least_liked(values: Floats, bounds: Bounds) -> float:
    """The top quarter of a rating scale, as 4 and 5 are; otherwise the upper half of the values."""
    return float(bounds.low[0] + 0.75 * (bounds.high[0] - bounds.low[0]) if bounds.shared else np.median(values))


def _auc(rows: Integers, liked: Booleans, scores: Floats) -> float | None:
    _, levels, sizes = np.unique(np.column_stack([rows, scores]), axis=0, return_inverse=True, return_counts=True)
    counts = np.bincount(rows)
    ranks = (np.cumsum(sizes) - (sizes + 1) / 2)[levels.ravel()] - (np.cumsum(counts) - counts)[rows]
    good = np.bincount(rows, liked)
    if not (both := (good > 0) & (good < counts)).any():
        return None
    wins = np.bincount(rows, ranks * liked) - good * (good - 1) / 2
    return float(np.mean(wins[both] / (good * (counts - good))[both]))


class RankingScorer:
    """A cell counts if it was liked, and its row and column both have cells in training."""

    def __init__(self, split: Split, least: float, with_auc: bool, random: np.random.Generator) -> None:
        self.split, self.with_auc, train = split, with_auc, split.train
        self.counts = [
            np.bincount(side, minlength=size + 1)
            for side, size in zip((train.rows, train.columns), train.shape, strict=True)
        ]
        self.known, self.liked = (
            (self.counts[0][split.rows] > 0) & (self.counts[1][split.columns] > 0),
            split.values >= least,
        )
        self.wanted = train.marking(split.rows[self.known & self.liked], split.columns[self.known & self.liked])
        self.rows = np.sort(random.permutation(np.unique(self.wanted.rows))[:_MOST_ROWS]).astype(np.int64)
        self.first: recommending.Recommender | None = None

    def _scored(self, recommender: recommending.Recommender, predictions: Floats) -> ListScore:
        rows, columns, ranks, _ = recommender.best(self.rows, LENGTH)
        hits, height = self.wanted.find(rows, columns) >= 0, self.wanted.shape[0]
        sizes = np.bincount(self.wanted.rows)[self.rows]
        gains, found = (np.bincount(rows, each, height)[self.rows] for each in (hits * _DISCOUNTS[ranks - 1], hits))
        ndcg, known = gains / np.cumsum(_DISCOUNTS)[np.minimum(sizes, LENGTH) - 1], self.known
        auc = _auc(self.split.rows[known], self.liked[known], predictions[known]) if self.with_auc else None
        return ListScore(float(ndcg.mean()), float(np.mean(found / sizes)), auc)

    def method(self, fit: Completion, predictions: Floats) -> ListScore:
        """All methods share what rows choose, so it is learned once."""
        assert isinstance(fit.aligned, AlignedData)
        if self.first is None:
            model = recommending.with_ease(fit.model, recommending.cells_of(fit.model, fit.aligned))
        else:
            model = replace(fit.model, ease=self.first.model.ease)
        recommender = recommending.Recommender(model, fit.aligned)
        self.first = self.first or recommender
        return self._scored(recommender, predictions)

    def popularity(self) -> ListScore:
        assert self.first is not None
        return self._scored(self.first.by_popularity(), self.counts[1][self.split.columns].astype(float))
