"""Fitting when low values go undetected: sweeps over all cells, alternating with steps on the detection curve."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from rankfill.common.progress import announce
from rankfill.common.stopping import Stop
from rankfill.engine.layout import Layout
from rankfill.kinds.censoring import without_site
from rankfill.methods.bayes.curve import CurveLearner, KnownLimits
from rankfill.methods.bayes.noise import Counts
from rankfill.methods.bayes.scorer import BayesScorer
from rankfill.methods.bayes.search import in_double
from rankfill.methods.bayes.sites import Sites
from rankfill.methods.bayes.sweep import Inputs, State, sweep

# The fit has settled when a sweep moves the missing cells by this share of their deviation.
TOLERANCE = 2e-3
# Missing cells are weighted against the noise, and run away if that vanishes, as it does when a column is repeated.
_LEAST_NOISE = 1e-4


def refit(
    data: Inputs,
    state: State,
    scorer_of: Callable[[Inputs, State], BayesScorer],
    layout: Layout,
    known: KnownLimits | None,
    max_sweeps: int,
) -> BayesScorer:
    """Go on from a fit to the observed cells alone. `data` is in double precision."""
    state = in_double(state)
    columns = replace(state.columns, precisions=np.minimum(state.columns.precisions, 1 / _LEAST_NOISE))
    state = replace(state, columns=columns, variance=max(state.variance, _LEAST_NOISE))
    sites = Sites(data.cells, layout.mask, data.cells.shape[1], _LEAST_NOISE)
    scorer = scorer_of(data, state)
    lines = len(scorer.left), len(scorer.right)
    learner = CurveLearner(sites, *lines)
    curve = learner.curve if known is None else known.curve(scorer.transform, *lines)
    before, move, stop = None, np.inf, Stop.of(not len(sites.missing[0]))
    for done in range(max_sweeps if len(sites.missing[0]) else 0):
        announce("undetected cells", done)
        means, uncertainty, noise = scorer.moments_at(sites)
        if before is not None:
            move = float(np.sqrt(np.mean((means - before) ** 2 / (uncertainty + noise))))
            if move < TOLERANCE:
                stop = Stop.CONVERGED
                break
        if known is None:
            apart = without_site(means, uncertainty, *curve.sites(*sites.missing, means, uncertainty, noise)[:2])
            for _ in range(1 if done else 8):
                curve = learner.step(apart[0], apart[1] + noise)
        cells, *counts = sites.cells(curve, means, uncertainty, noise)
        data = replace(data, cells=cells, counts=(Counts.of(counts[0]), Counts.of(counts[1])))
        try:
            state = sweep(data, state)
        except (FloatingPointError, np.linalg.LinAlgError):
            stop = Stop.NUMERICAL_FAILURE
            break
        before, scorer = means, scorer_of(data, state)
    stop.warn("The fit to undetected cells", "Raise max_iterations, or lower max_rank.", min(move, 1), TOLERANCE)
    stop = scorer.stop if stop.converged else stop
    return replace(scorer, transform=replace(scorer.transform, detection=curve), stop=stop)
