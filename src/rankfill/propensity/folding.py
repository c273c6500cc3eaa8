"""The mechanism's factor for a new row, from its mask alone, with the columns held fixed."""

from dataclasses import replace

import numpy as np

from rankfill.common.arrays import Booleans, Floats, Integers
from rankfill.engine import tables, threads
from rankfill.engine.cells import Cells, Rows, Updated
from rankfill.engine.shard import Shard
from rankfill.propensity.links import LINKS, Link

_MOST_STEPS = 50
_MOST_HALVINGS = 30
# A step's gain is its Newton decrement, in twice the log-likelihood.
_NEAR = 1.0
_SETTLED = 1e-6


def _newton(signs: Floats, weights: Floats, offset: float, right: Floats, link: Link, penalty: float) -> Floats:
    """Minimise Σ weight · loss(sign · (offset + u·v)) + penalty/2 ‖u‖² for each row, by damped Newton steps."""

    def margins_and_objective(rows: Integers, left: Floats) -> tuple[Floats, Floats]:
        margins = signs[rows] * (offset + left @ right.T)
        return margins, np.vecdot(weights[rows], link.loss(margins)) + penalty / 2 * np.vecdot(left, left)

    count, rank = len(signs), right.shape[1]
    single_right = right.astype(np.float32)
    left = np.zeros((count, rank))
    hessians = np.empty((count, rank, rank))
    active = np.arange(count)
    gains = np.zeros(0)
    margins, objective = margins_and_objective(active, left)

    for done in range(_MOST_STEPS):
        slopes = link.negative_gradient(margins)
        descent = (weights[active] * signs[active] * slopes) @ right - penalty * left[active]
        if not done or np.any(gains > _NEAR):  # near the end, the last curvature serves
            curvatures = weights[active] * link.curvature(margins, slopes)
            roots = single_right * np.sqrt(curvatures, dtype=np.float32)[:, :, None]
            hessians[active] = roots.swapaxes(1, 2) @ roots + penalty * np.eye(rank)
        steps = np.linalg.solve(hessians[active], descent[:, :, None])[:, :, 0]
        gains = np.vecdot(steps, descent)

        before = objective
        margins, objective = margins_and_objective(active, left[active] + steps)
        for _ in range(_MOST_HALVINGS):
            worse = (objective > before) & (gains > 0.1)
            if not worse.any():
                break
            steps[worse] /= 2
            margins[worse], objective[worse] = margins_and_objective(active[worse], left[active[worse]] + steps[worse])
        left[active] += steps

        unsettled = gains > _SETTLED
        if not unsettled.any():
            break
        active, margins, objective = active[unsettled], margins[unsettled], objective[unsettled]
    return left


def _by_own_rate(mask: Shard, offset: float, right: Floats, copies: Floats) -> Floats:
    """Under the row-by-column model, a row's factors are its own log rate, beside a constant."""
    rates = np.maximum(mask.pattern.row_sums(mask.weights), 0.5) / copies.sum()
    multiplies_ones = np.all(right == 1, axis=0)
    return np.where(multiplies_ones, (np.log(rates) - offset)[:, None], 1)


def _by_likelihood(mask: Shard, offset: float, right: Floats, copies: Floats, link: Link, penalty: float) -> Floats:
    cells = mask.pattern.rows(), mask.pattern.indices
    signs = np.full((len(mask.pattern), len(right)), -1.0)
    signs[cells] = 1
    weights = np.tile(copies, (len(mask.pattern), 1))
    weights[cells] = mask.weights

    # Rows with one pattern share a solve, and a random projection tells the patterns apart.
    keys = (signs * (1 + weights)) @ np.random.default_rng(0).random(len(right))
    _, first, patterns = np.unique(keys.round(9), return_index=True, return_inverse=True)
    return _newton(signs[first], weights[first], offset, right, link, penalty)[patterns]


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
    wanted_rows = np.flatnonzero(wanted)
    selected = shard.select(np.repeat(wanted, shard.pattern.counts))
    starts = np.r_[selected.pattern.starts[wanted_rows], len(selected.values)]
    compacted = replace(selected, pattern=replace(selected.pattern, starts=starts))

    def fold_block(rows: slice) -> None:
        mask = compacted.rows_between(rows.start, rows.stop)
        if link == "log":
            left[wanted_rows[rows]] = _by_own_rate(mask, offset, right, copies)
        else:
            left[wanted_rows[rows]] = _by_likelihood(mask, offset, right, copies, LINKS[link], penalty)

    threads.each(fold_block, tables.slices(len(wanted_rows), right.size // 16, least=1))


def fold_factors(
    mask: Cells, offset: float, right: Floats, copies: Floats, link: str, penalty: float, wanted: Booleans | None = None
) -> Floats:
    """For every row, or for those `wanted`."""
    left = np.zeros((mask.shape[0], right.shape[1]))
    if wanted is None:
        wanted = np.ones(len(left), bool)
    if left.size:
        mask.run(_fold_shard, Updated(left), Rows(wanted), offset, right, copies, link, penalty)
    return left
