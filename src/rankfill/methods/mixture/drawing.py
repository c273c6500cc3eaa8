"""Draws from a mixture that look like the table's own values, for multiple imputation."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from rankfill.common.arrays import Booleans, Floats, Integers
from rankfill.engine import tables
from rankfill.engine.kernels import gaussian
from rankfill.engine.kernels.vectors import LANES
from rankfill.kinds.category import draw_levels
from rankfill.methods.mixture.em import Coded, lanes_of
from rankfill.methods.mixture.ensemble import Ensemble

_BLOCK_ROWS = 8_192


@dataclass(frozen=True, eq=False)
class _Ranges:
    """Which of an ensemble's numbers lie on a bounded scale of steps, and that scale's range in scores.

    Their draws are beta, or Bernoulli where there are two steps. Clipping a Gaussian draw would narrow a rating scale,
    and blunt a yes or no.
    """

    is_rating: Booleans
    is_binary: Booleans
    lows: Floats
    spans: Floats

    @classmethod
    def of(cls, ensemble: Ensemble) -> Self:
        bounds = ensemble.transform.bounds.take(ensemble.numbers)
        lows, highs = ensemble.transform.ends(ensemble.numbers)
        is_rating = (bounds.steps > 0) & np.isfinite(lows) & np.isfinite(highs)
        is_binary = is_rating & (bounds.high - bounds.low == bounds.steps)
        return cls(is_rating, is_binary, np.where(is_rating, lows, 0), np.where(is_rating, highs - lows, 1))

    def draw(self, columns: Integers, means: Floats, precision_roots: Floats, random: np.random.Generator) -> Floats:
        """A score in each of these columns, with a Gaussian's mean and, unless it is binary, its variance."""
        lows = self.lows[columns]
        spans = self.spans[columns]
        shares = np.clip((means - lows) / spans, 1e-12, 1 - 1e-12)
        concentrations = np.maximum(shares * (1 - shares) * (precision_roots * spans) ** 2 - 1, 0.01)

        bernoulli = random.random(len(shares)) < shares
        beta = random.beta(shares * concentrations, (1 - shares) * concentrations)
        return np.asarray(lows + spans * np.where(self.is_binary[columns], bernoulli, beta))


def draw(ensemble: Ensemble, dense: Floats, member: int, random: np.random.Generator) -> Floats:
    """(rows, the ensemble's slots) in the data's units: from one member, a component for each row, then its gaps."""
    rows = ensemble.coded(dense)
    batch_number, member_in_batch = divmod(member, ensemble.shape.members)
    batch = ensemble.batches[batch_number]
    components = _draw_components(ensemble, rows, batch, member_in_batch, random)

    parameters = lanes_of(batch).T.astype(np.float64)
    scores = _draw_scores(ensemble, rows, parameters, components, random)
    transform = ensemble.transform
    has_power = transform.powers[ensemble.numbers] != 1
    ceilings = np.where(has_power, transform.bounds.high[ensemble.numbers], np.inf)
    parts = [np.minimum(transform.unclipped(scores, ensemble.numbers), ceilings)]

    level_ends = parameters.shape[1] - ensemble.level_counts.sum() + np.cumsum(ensemble.level_counts)
    for level_count, end in zip(ensemble.level_counts, level_ends, strict=True):
        probabilities = np.exp(parameters[components, end - level_count : end])
        levels = draw_levels(probabilities, random)
        parts.append(levels[:, None] == np.arange(level_count - 1))
    return np.hstack(parts)


def _draw_components(
    ensemble: Ensemble, rows: Coded, batch: Floats, member: int, random: np.random.Generator
) -> Integers:
    """For each row, a component of this member of the batch, by its posterior probability."""
    shape = ensemble.shape
    bags = np.ones((len(rows), shape.members), np.float32)
    unused_sums = np.zeros((len(rows), 3, len(ensemble.numbers) + ensemble.level_counts.sum()), np.float32)
    responsibilities = np.empty((len(rows), len(batch) * LANES), np.float32)
    ensemble.add_moments(rows, batch, bags, False, unused_sums, responsibilities)

    first = member * shape.size
    return first + draw_levels(responsibilities[:, first : first + shape.size], random)


def _draw_scores(
    ensemble: Ensemble, rows: Coded, parameters: Floats, components: Integers, random: np.random.Generator
) -> Floats:
    """The rows' numbers, with the gaps drawn from each row's component. `parameters` has a row for each component."""
    width = len(ensemble.numbers)
    degrees_of_freedom = ensemble.shape.degrees_of_freedom
    precisions = parameters[:, 1 + width :].take(gaussian.places(width), axis=1)
    means = parameters[components, 1 : 1 + width]
    residuals = np.nan_to_num(rows.values - means)
    gaps = np.isnan(rows.values)
    gap_counts = gaps.sum(axis=1)
    ranges = _Ranges.of(ensemble)
    binary_last = np.argsort(ranges.is_binary, kind="stable")

    # Rows with equally many gaps are solved as one stack of matrices.
    for gap_count in np.unique(gap_counts[gap_counts > 0]):
        group = np.flatnonzero(gap_counts == gap_count)
        gap_columns = binary_last[np.nonzero(gaps[group][:, binary_last])[1]].reshape(-1, gap_count)
        precision_rows = precisions[components[group, None], gap_columns]
        gap_precisions = np.take_along_axis(precision_rows, gap_columns[:, None, :], 2)
        roots = np.linalg.cholesky(gap_precisions + 1e-6 * np.eye(gap_count))
        slopes = np.linalg.solve(roots, precision_rows @ residuals[group, :, None])

        noise = np.asarray(random.standard_normal(slopes.shape))
        if degrees_of_freedom:
            squares = np.einsum("ni,nij,nj->n", residuals[group], precisions[components[group]], residuals[group])
            squared_distances = np.maximum(squares - np.sum(slopes**2, axis=(1, 2)), 0)
            chi_squares = random.chisquare(degrees_of_freedom + width - gap_count, len(group))
            noise *= np.sqrt((degrees_of_freedom + squared_distances) / chi_squares)[:, None, None]

        gap_means = means[group[:, None], gap_columns]
        residuals[group[:, None], gap_columns] = _draw_residuals(
            gap_columns, gap_means, roots, slopes[:, :, 0], noise[:, :, 0], ranges, random
        )
    return np.asarray(means + residuals)


def _draw_residuals(
    gap_columns: Integers,
    gap_means: Floats,
    roots: Floats,
    slopes: Floats,
    noise: Floats,
    ranges: _Ranges,
    random: np.random.Generator,
) -> Floats:
    """(rows, gaps) by back substitution: last gap to first, each drawn given those after it.

    For a row with precision P, gaps m and residuals r that are zero at m, `roots` has the Cholesky factor L of P_mm,
    and `slopes` has L⁻¹ (P r)_m.
    """
    residuals = np.zeros(gap_columns.shape)
    for gap, columns in reversed(list(enumerate(gap_columns.T))):
        pivots = roots[:, gap, gap]
        expected = -(slopes[:, gap] + np.sum(roots[:, :, gap] * residuals, axis=1)) / pivots
        residuals[:, gap] = expected + noise[:, gap] / pivots

        is_rating = ranges.is_rating[columns]
        if is_rating.any():
            centres = gap_means[is_rating, gap]
            scores = ranges.draw(columns[is_rating], centres + expected[is_rating], pivots[is_rating], random)
            residuals[is_rating, gap] = scores - centres
    return residuals


def completed(ensemble: Ensemble, dense: Floats, member: int, random: np.random.Generator) -> Floats:
    """`dense` with one member's draws in the gaps of the ensemble's slots."""
    drawn = dense.copy()
    incomplete = np.flatnonzero(np.isnan(dense[:, ensemble.slots]).any(axis=1))
    for block in tables.slices(len(incomplete), 1 << 30, _BLOCK_ROWS):
        drawn[incomplete[block, None], ensemble.slots] = draw(ensemble, dense[incomplete[block]], member, random)
    return np.where(np.isnan(dense), drawn, dense)
