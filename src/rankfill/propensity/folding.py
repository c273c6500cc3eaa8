"""The mechanism's factor for a new row, from its mask alone, with the columns held fixed."""

from dataclasses import replace

import numpy as np

from rankfill.common.arrays import Booleans, Floats, Integers
from rankfill.engine import tables, threads
from rankfill.engine.cells import Cells, Rows, Updated
from rankfill.engine.shard import Shard
from rankfill.propensity.links import LINKS, Link

_MOST_STEPS, _NEAR = 50, 1.0


def _newton(signs: Floats, weights: Floats, offset: float, right: Floats, link: Link, penalty: float) -> Floats:
    """Minimise Σ weight · loss(sign · (offset + u·v)) + penalty/2 ‖u‖² for each row, by damped Newton steps."""

    def objective(rows: Integers, left: Floats) -> Floats:
        losses = weights[rows] * link.loss(signs[rows] * (offset + left @ right.T))
        return np.asarray(losses.sum(axis=1) + penalty / 2 * np.sum(left**2, axis=1))

    left, active = np.zeros((len(signs), right.shape[1])), np.arange(len(signs))
    single, kept = np.ascontiguousarray(right.T, np.float32), np.empty((len(signs), *2 * right.shape[1:]))
    gains = np.zeros(0)
    for done in range(_MOST_STEPS):
        margins = signs[active] * (offset + left[active] @ right.T)
        slopes = link.negative_gradient(margins)
        descent = (weights[active] * signs[active] * slopes) @ right - penalty * left[active]
        curvature = weights[active] * link.curvature(margins, slopes)
        if not done or np.any(gains > _NEAR):  # near the end, the last curvature serves
            roots = single * np.sqrt(curvature, dtype=np.float32)[:, None, :]
            kept[active] = roots @ roots.swapaxes(1, 2) + penalty * np.eye(right.shape[1])
        steps = np.linalg.solve(kept[active], descent[:, :, None])[:, :, 0]
        gains = np.sum(steps * descent, axis=1)
        if (far := gains > 0.1).any():
            before = objective(active[far], left[active[far]])
            for _ in range(30):
                worse = objective(active[far], left[active[far]] + steps[far]) > before
                if not worse.any():
                    break
                steps[np.flatnonzero(far)[worse]] /= 2
        left[active] += steps
        if not len(active := active[gains > 1e-10]):
            break
    return left


def _fold_shard(
    shard: Shard,
    left: Floats,
    wanted: Booleans,
    offset: float,
    right: Floats,
    copies: Floats,
    link: str,
    penalty: float,
) -> None:
    chosen, kept = np.flatnonzero(wanted), shard.select(np.repeat(wanted, shard.pattern.counts))
    shard = replace(kept, pattern=replace(kept.pattern, starts=np.r_[kept.pattern.starts[chosen], len(kept.values)]))

    def block(rows: slice) -> None:
        part, rows_at = shard.rows_between(rows.start, rows.stop), chosen[rows]
        cells = part.pattern.rows(), part.pattern.indices
        signs, weights = np.full((len(part.pattern), len(right)), -1.0), np.tile(copies, (len(part.pattern), 1))
        signs[cells], weights[cells] = 1, part.weights
        if link == "log":  # row by column: the row's own rate, beside a constant
            rates = np.maximum(part.pattern.row_sums(part.weights), 0.5) / copies.sum()
            left[rows_at] = np.where(np.all(right == 1, axis=0), (np.log(rates) - offset)[:, None], 1)
        else:
            keys = (signs * (1 + weights)) @ np.random.default_rng(0).random(len(right))
            _, first, patterns = np.unique(keys.round(9), return_index=True, return_inverse=True)
            left[rows_at] = _newton(signs[first], weights[first], offset, right, LINKS[link], penalty)[patterns]

    threads.each(block, tables.slices(len(chosen), right.size // 16, least=1))


def fold_factors(
    mask: Cells, offset: float, right: Floats, copies: Floats, link: str, penalty: float, wanted: Booleans | None = None
) -> Floats:
    """For every row, or for those `wanted`."""
    left = np.zeros((mask.shape[0], right.shape[1]))
    if left.size:
        mask.run(
            _fold_shard,
            Updated(left),
            Rows(np.ones(len(left), bool) if wanted is None else wanted),
            offset,
            right,
            copies,
            link,
            penalty,
        )
    return left
