"""Gradient boosting (Friedman 2001) for a number, or for the levels of a category, stopped early on held-out rows.

A category's trees have a vector in each leaf, so a hundred levels take one tree a round and not a hundred. Their
splits follow one direction of the gradients, as in SketchBoost (Iosipoi and Vakhrushev 2022).
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from rankfill.common.arrays import Array, Floats, Integers
from rankfill.common.settings import require
from rankfill.engine.kernels import trees
from rankfill.engine.kernels.trees import BINS

# These trade time for accuracy, and were set on the validation cells of benchmarks/corpus.py.
_DEPTH = 4
_RATE = 0.12
_PATIENCE = 10  # rounds without a gain on the held-out rows, and twice as many for a category
_MOST_ROUNDS = 200
_MOST_FEATURES = 16  # that one tree chooses from
_LEAF_RIDGE = 2.0
_FEWEST_ROWS = 10  # in a leaf, which also keeps any one row's value out of the model

_NODES = 2**_DEPTH - 1
_ABOVE_ALL = np.finfo(np.float32).max


@dataclass(frozen=True, eq=False)
class Forest:
    """Complete binary trees: `features` and `thresholds` are (trees, nodes), and `values` (trees, leaves, outputs)."""

    features: Integers
    thresholds: Floats
    values: Floats

    @classmethod
    def average(cls, forests: list["Forest"]) -> Self:
        features = np.concatenate([forest.features for forest in forests])
        thresholds = np.concatenate([forest.thresholds for forest in forests])
        return cls(features, thresholds, np.concatenate([forest.values for forest in forests]) / len(forests))

    def predict(self, rows: Floats) -> Floats:
        scores = np.zeros((len(rows), self.values.shape[2]), np.float32)
        trees.add_trees(np.ascontiguousarray(rows, np.float32), self.features, self.thresholds, self.values, scores)
        return scores

    def verify(self, width: int, outputs: int) -> None:
        count, nodes = self.features.shape
        require(self.thresholds.shape == (count, nodes) and self.values.shape == (count, nodes + 1, outputs))
        require(self.features.dtype == np.int16 and self.thresholds.dtype == self.values.dtype == np.float32)
        require(nodes & (nodes + 1) == 0 and np.all((self.features >= 0) & (self.features < width)))


@dataclass(frozen=True, eq=False)
class Binned:
    """Features as their `bins`, and each bin's upper edge (features, bins)."""

    bins: Array
    edges: Floats

    @classmethod
    def of(cls, features: Floats) -> Self:
        """Bins of equally many rows, with their edges halfway between two values."""
        features = np.ascontiguousarray(features, np.float32)
        ordered = np.sort(features.T.copy(), axis=1)
        places = np.linspace(0, len(features) - 1, BINS + 1)[1:-1]
        edges = np.full((features.shape[1], BINS), _ABOVE_ALL)
        edges[:, :-1] = (ordered[:, np.floor(places).astype(int)] + ordered[:, np.ceil(places).astype(int)]) / 2
        bins = np.empty(features.shape, np.uint8)
        trees.bin_features(features, edges, bins)
        return cls(bins, edges)


def softmax(scores: Floats) -> Floats:
    # With the levels down the first axis, NumPy reduces over them in long vectors.
    weights = np.ascontiguousarray(scores.T)
    weights = np.exp(weights - weights.max(axis=0))
    return np.ascontiguousarray((weights / weights.sum(axis=0)).T)


def boost(
    binned: Binned, targets: Floats, offsets: Floats, is_held: Array, random: np.random.Generator
) -> tuple[Forest, Floats]:
    """Trees that add to the `offsets`, and the scores of the held-out rows.

    One column of `targets` is a number, fitted by least squares. Several are a category's indicators, fitted by the
    likelihood of a softmax. Either way the trees stop at the least squared error in the held-out rows.
    """
    order = np.argsort(is_held, kind="stable")
    count = int(np.sum(~is_held))
    bins = binned.bins[order]
    targets = targets[order].astype(np.float32)
    scores = offsets[order].astype(np.float32)
    width, outputs = bins.shape[1], targets.shape[1]

    feature_count = min(width, _MOST_FEATURES)
    histograms = np.empty((_NODES, BINS, 2, feature_count), np.float32)
    splits = np.zeros((_MOST_ROUNDS, _NODES, 2), np.int16)
    values = np.zeros((_MOST_ROUNDS, _NODES + 1, outputs), np.float32)
    leaves = np.empty(len(bins), np.int32)
    hessians: Floats = np.ones((count, 1), np.float32)

    least_loss, best_count, best_scores = np.inf, 0, scores[count:]
    for done in range(_MOST_ROUNDS):
        predictions = scores if outputs == 1 else softmax(scores)
        residuals = targets - predictions
        loss = np.vdot(residuals[count:], residuals[count:])
        if loss < least_loss:
            least_loss, best_count, best_scores = loss, done, scores[count:].copy()
        if done - best_count >= _PATIENCE * min(outputs, 2) or not width or count < 2 * _FEWEST_ROWS:
            break

        gradients = residuals[:count]
        sketch = gradients[:, 0]
        if outputs > 1:
            hessians = predictions[:count] * (1 - predictions[:count])
            sketch = gradients @ random.standard_normal(outputs, np.float32)
        features = random.permutation(width)[:feature_count]
        trees.grow_tree(bins, features, sketch, _FEWEST_ROWS, histograms, splits[done], leaves)
        trees.newton_step(gradients, hessians, leaves, _RATE, _LEAF_RIDGE, values[done], scores)

    split_features, split_bins = splits[:best_count, :, 0].copy(), splits[:best_count, :, 1]
    forest = Forest(split_features, binned.edges[split_features, split_bins], values[:best_count])
    return forest, best_scores
