"""Growing and evaluating regression trees on binned features.

A tree is complete and lies in heap order: node k has the children 2k + 1 and 2k + 2, and a row goes to the first
where its feature is at most the threshold. A node that is not split sends every row there.
"""

import numpy as np

from rankfill.common.arrays import Array, Floats, Integers
from rankfill.engine.kernels.compiling import kernel

BINS = 128


@kernel
def bin_features(features: Floats, edges: Floats, bins: Array) -> None:
    """For each cell, how many of its column's `edges` (p, BINS) lie below it. The last edge is above every value."""
    for row in range(len(features)):
        for column in range(features.shape[1]):
            place, step = 0, BINS // 2
            while step:
                place += step * (edges[column, np.uint64(place + step - 1)] < features[row, column])
                step //= 2
            bins[row, column] = place


@kernel
def _best_split(histogram: Floats, fewest: float, work: Floats) -> tuple[int, int]:
    """The feature and the bin that lower the squared error most, or the last bin if none does.

    `histogram` (BINS, 2, features) has sums and counts. The inner loop runs over the features, as vectors.
    """
    width = histogram.shape[2]
    total = count = np.float32(0)
    for place in range(BINS):
        total += histogram[place, 0, 0]
        count += histogram[place, 1, 0]
    if count < 2 * fewest:
        return 0, BINS - 1

    work[:] = 0
    sums, counts, gains, places = work[0], work[1], work[2], work[3]
    mean, least = total / count, np.float32(fewest)
    for place in range(BINS - 1):
        bin_sums, bin_counts = histogram[place, 0], histogram[place, 1]
        for feature in range(width):
            left_sum, left = sums[feature] + bin_sums[feature], counts[feature] + bin_counts[feature]
            sums[feature], counts[feature] = left_sum, left
            excess, right = left_sum - left * mean, count - left
            gain = excess * excess / (left * right)
            is_better = (gain > gains[feature]) & (left >= least) & (right >= least)
            gains[feature] = gain if is_better else gains[feature]
            places[feature] = np.float32(place) if is_better else places[feature]

    best = 0
    for feature in range(width):
        best = feature if gains[feature] > gains[best] else best
    return best, int(places[best]) if gains[best] > 0 else BINS - 1


@kernel
def grow_tree(
    bins: Array, features: Integers, targets: Floats, fewest: float, histograms: Floats, splits: Integers,
    leaves: Integers,
) -> None:  # fmt: skip
    """Fit the `targets` of the first rows by least squares, on some `features`, with `fewest` rows to a leaf.

    Written: each node's feature and bin in `splits` (nodes, 2), and every row's leaf in `leaves`. `histograms`
    (nodes, BINS, 2, features) is scratch. Of two siblings, the larger gets its parent's less the smaller's.
    """
    node_count, width = len(splits), len(features)
    work, sizes = np.empty((4, width), np.float32), np.zeros(2 * node_count + 2, np.int64)
    is_summed, listed = np.ones(node_count, np.bool_), np.empty(len(targets) + 1, np.uint32)
    leaves[:] = 0
    first = 0
    while first < node_count:
        end = 2 * first + 1
        for node in range(first, end):
            if node:
                is_left = node % 2
                is_summed[node] = sizes[node] < sizes[node - 1 + 2 * is_left] + is_left
            if is_summed[node]:
                histograms[node].ravel()[:] = 0
        count = 0
        for row in range(len(targets)):
            listed[count] = row
            count += is_summed[np.uint64(leaves[row])]
        for row in listed[:count]:
            histogram, target = histograms[np.uint64(leaves[row])], targets[row]
            for place in range(width):
                found = bins[row, np.uint64(features[place])]
                histogram[found, 0, place] += target
                histogram[found, 1, place] += np.float32(1)

        for node in range(first, end):
            if not is_summed[node]:
                own, parent = histograms[node].ravel(), histograms[(node - 1) // 2].ravel()
                sibling = histograms[node - 1 + 2 * (node % 2)].ravel()
                for entry in range(len(own)):
                    own[entry] = parent[entry] - sibling[entry]
            place, splits[node, 1] = _best_split(histograms[node], fewest, work)
            splits[node, 0] = features[place]
        for row in range(len(bins)):
            parent_node = np.uint64(leaves[row])
            goes_right = bins[row, np.uint64(splits[parent_node, 0])] > splits[parent_node, 1]
            leaves[row] = 2 * leaves[row] + 1 + goes_right
            sizes[np.uint64(leaves[row])] += row < len(targets)
        first = end
    for row in range(len(bins)):
        leaves[row] -= node_count


@kernel
def newton_step(
    gradients: Floats, hessians: Floats, leaves: Integers, rate: float, ridge: float, values: Floats, scores: Floats
) -> None:
    """Set the leaves' `values` (leaves, outputs) from the first rows, and add them to every row's `scores`."""
    curvatures = np.full(values.shape, ridge, np.float32)
    for row in range(len(gradients)):
        leaf = np.uint64(leaves[row])
        for output in range(values.shape[1]):
            values[leaf, output] += gradients[row, output]
            curvatures[leaf, output] += hessians[row, output]
    for place in range(len(values)):
        for output in range(values.shape[1]):
            values[place, output] *= rate / curvatures[place, output]
    for row in range(len(scores)):
        for output in range(values.shape[1]):
            scores[row, output] += values[np.uint64(leaves[row]), output]


@kernel
def add_trees(rows: Floats, features: Integers, thresholds: Floats, values: Floats, scores: Floats) -> None:
    """Add each tree's leaf to each row's `scores`. Rows go in tiles, so that their descents overlap in time."""
    node_count = features.shape[1]
    nodes = np.empty(64, np.uint32)
    for first in range(0, len(rows), len(nodes)):
        tile, tile_scores = rows[first : first + len(nodes)], scores[first : first + len(nodes)]
        for tree in range(len(features)):
            nodes[:] = 0
            while nodes[0] < node_count:
                for row in range(len(tile)):
                    node = nodes[row]
                    nodes[row] = 2 * node + 1 + (tile[row, np.uint64(features[tree, node])] > thresholds[tree, node])
            for row in range(len(tile)):
                for output in range(values.shape[2]):
                    tile_scores[row, output] += values[tree, np.uint64(nodes[row] - node_count), output]
