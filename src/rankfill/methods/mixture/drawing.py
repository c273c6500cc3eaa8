"""Draws from a mixture that look like the table's own values."""

import numpy as np

from rankfill.common.arrays import Floats, Integers
from rankfill.engine import tables
from rankfill.engine.kernels import gaussian
from rankfill.engine.kernels.vectors import LANES
from rankfill.kinds.category import draw_levels
from rankfill.methods.mixture.em import lanes_of
from rankfill.methods.mixture.ensemble import Ensemble

_BLOCK_ROWS = 8_192
_JITTER = 1e-9
FEWEST_RESHAPED = 1_000  # values, to know a column's shape by


def draw(ensemble: Ensemble, dense: Floats, member: int, random: np.random.Generator) -> Floats:
    """(rows, lines) in the data's units: from one member, a component for each row, and then its gaps."""
    rows, shape, width = ensemble.coded(dense), ensemble.shape, len(ensemble.numbers)
    batch, first = ensemble.batches[member // shape.members], member % shape.members * shape.size
    shares = np.empty((len(dense), len(batch) * LANES), np.float32)
    unused = np.zeros((len(dense), 3, width + ensemble.sizes.sum()), np.float32)
    ensemble.add_moments(rows, batch, np.ones((len(dense), shape.members), np.float32), False, unused, shares)
    chosen, lanes = (
        first + draw_levels(shares[:, first : first + shape.size], random),
        lanes_of(batch).T.astype(np.float64),
    )
    precisions = lanes[:, 1 + width :].take(gaussian.places(width), axis=1)

    gaps, means = np.isnan(rows.values), lanes[chosen, 1 : 1 + width]
    residuals, counts = np.nan_to_num(rows.values - means), gaps.sum(axis=1)
    bounds, (lows, highs) = ensemble.transform.bounds.take(ensemble.numbers), ensemble.transform.ends(ensemble.numbers)
    scaled = (bounds.steps > 0) & np.isfinite(lows) & np.isfinite(highs)
    binary = scaled & (bounds.high - bounds.low == bounds.steps)
    order, lows, spans = (
        np.argsort(binary, kind="stable"),
        np.where(scaled, lows, 0),
        np.where(scaled, highs - lows, 1),
    )
    for count in np.unique(counts[counts > 0]):
        which = np.flatnonzero(counts == count)
        places = order[np.nonzero(gaps[which][:, order])[1]].reshape(-1, count)
        lines = precisions[chosen[which, None], places]
        roots = np.linalg.cholesky(np.take_along_axis(lines, places[:, None, :], 2) + 1e-6 * np.eye(count))
        slopes = np.linalg.solve(roots, lines @ residuals[which, :, None])
        noise = np.asarray(random.standard_normal(slopes.shape))
        if shape.degrees_of_freedom:
            own = residuals[which]
            square = np.einsum("ni,nij,nj->n", own, precisions[chosen[which]], own) - np.sum(slopes**2, axis=(1, 2))
            spread = (shape.degrees_of_freedom + np.maximum(square, 0)) / random.chisquare(
                shape.degrees_of_freedom + width - count, len(which)
            )
            noise *= np.sqrt(spread)[:, None, None]
        # Last to first, each given those after it. Clipping would narrow a rating scale, and blunt a yes or no.
        found = np.zeros(places.shape)
        for at, column in reversed(list(enumerate(places.T))):
            pivots, centres = roots[:, at, at], means[which, column]
            mean = -(slopes[:, at, 0] + np.sum(roots[:, :, at] * found, axis=1)) / pivots
            found[:, at] = mean + noise[:, at, 0] / pivots
            if (on := scaled[column]).any():
                low, span = lows[column][on], spans[column][on]
                share = np.clip(((centres + mean)[on] - low) / span, 1e-12, 1 - 1e-12)
                size = np.maximum(share * (1 - share) * (pivots[on] * span) ** 2 - 1, 0.01)
                yes, between = random.random(len(share)) < share, random.beta(share * size, (1 - share) * size)
                found[on, at] = low + span * np.where(binary[column][on], yes, between) - centres[on]
        residuals[which[:, None], places] = found
    curved = ensemble.transform.powers[ensemble.numbers] != 1
    tops = np.where(curved, ensemble.transform.bounds.high[ensemble.numbers], np.inf)
    parts = [np.minimum(ensemble.transform.unclipped(means + residuals, ensemble.numbers), tops)]
    for size, end in zip(
        ensemble.sizes, lanes.shape[1] - ensemble.sizes.sum() + np.cumsum(ensemble.sizes), strict=True
    ):
        parts.append(draw_levels(np.exp(lanes[chosen, end - size : end]), random)[:, None] == np.arange(size - 1))
    return np.hstack(parts)


def completed(ensemble: Ensemble, dense: Floats, member: int, random: np.random.Generator) -> Floats:
    out = dense.copy()
    lacking = np.flatnonzero(np.isnan(dense[:, ensemble.lines]).any(axis=1))
    for part in tables.slices(len(lacking), 1 << 30, _BLOCK_ROWS):
        out[lacking[part, None], ensemble.lines] = draw(ensemble, dense[lacking[part]], member, random)
    return np.where(np.isnan(dense), out, dense)


def reshape(
    draws: Floats, lines: Integers, ensemble: Ensemble, sample: Floats, member: int, random: np.random.Generator
) -> None:
    """Give these lines of `draws` the spikes, edges and tails of the real values, in place.

    Observed cells of the `sample` are drawn too, half at a time. The map from their quantiles to the real ones is the
    correction. It is learned anew for each draw, so that its own error counts as doubt.
    """
    halves = random.random((len(sample), len(lines))) < 0.5
    trial = np.empty(halves.shape)
    for hidden in (halves, ~halves):
        given = sample.copy()
        given[:, lines] = np.where(hidden, np.nan, given[:, lines])
        trial[hidden] = completed(ensemble, given, member, random)[:, lines][hidden]
    for line, own in zip(lines, trial.T, strict=True):
        seen = ~np.isnan(sample[:, line])
        real = np.sort(sample[seen, line])
        # A jitter spreads tied draws over all the quantiles that they share.
        made, wanted = (random.normal(each, _JITTER * real.std()) for each in (own[seen], draws[:, line]))
        made.sort()
        draws[:, line] = np.interp(wanted, made, real) + wanted - np.clip(wanted, made[0], made[-1])
