"""The mechanism's factor for a new row, from its mask alone, with the columns held fixed."""

from dataclasses import replace

import numpy as np

from rankfill.common.arrays import Booleans, Floats, Integers
from rankfill.engine import tables, threads
from rankfill.engine.cells import Cells, Rows, Updated
from rankfill.engine.shard import Shard
from rankfill.propensity.links import LINKS, Link

_MOST_STEPS = 50
_NEAR, _SETTLED = 1.0, 1e-6  # gains in twice the log-likelihood


def _newton(signs: Floats, weights: Floats, offset: float, right: Floats, link: Link, penalty: float) -> Floats:
    """Minimise Σ weight · loss(sign · (offset + u·v)) + penalty/2 ‖u‖² for each row, by damped Newton steps."""

    def at(rows: Integers, left: Floats) -> tuple[Floats, Floats]:
        """The margins and the objective."""
        margins = signs[rows] * (offset + left @ right.T)
        return margins, np.vecdot(weights[rows], link.loss(margins)) + penalty / 2 * np.vecdot(left, left)

    left, active = np.zeros((len(signs), right.shape[1])), np.arange(len(signs))
    single, kept = right.astype(np.float32), np.empty((len(signs), *2 * right.shape[1:]))
    gains, (margins, objective) = np.zeros(0), at(active, left)
    for done in range(_MOST_STEPS):
        slopes = link.negative_gradient(margins)
        descent = (weights[active] * signs[active] * slopes) @ right - penalty * left[active]
        if not done or np.any(gains > _NEAR):  # near the end, the last curvature serves
            roots = single * np.sqrt(weights[active] * link.curvature(margins, slopes), dtype=np.float32)[:, :, None]
            kept[active] = roots.swapaxes(1, 2) @ roots + penalty * np.eye(right.shape[1])
        steps = np.linalg.solve(kept[active], descent[:, :, None])[:, :, 0]
        gains, before = np.vecdot(steps, descent), objective
        margins, objective = at(active, left[active] + steps)
        for _ in range(30):
            if not (worse := (objective > before) & (gains > 0.1)).any():
                break
            steps[worse] /= 2
            margins[worse], objective[worse] = at(active[worse], left[active[worse]] + steps[worse])
        left[active] += steps
        going = gains > _SETTLED
        if not len(active := active[going]):
            break
        margins, objective = margins[going], objective[going]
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
