"""Fitting with cells that are known only to be low, or high: sweeps that alternate with steps on what they say."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from rankfill.censoring.detection import Detection
from rankfill.common.arrays import Floats, Integers
from rankfill.common.progress import announce
from rankfill.common.stopping import Stop
from rankfill.methods.base import Covariates, Problem
from rankfill.methods.bayes import tails
from rankfill.methods.bayes.curve import KnownLimits
from rankfill.methods.bayes.evidence import Evidence, Undetected
from rankfill.methods.bayes.noise import Counts
from rankfill.methods.bayes.scorer import BayesScorer
from rankfill.methods.bayes.search import in_double
from rankfill.methods.bayes.sites import Sites, undetected
from rankfill.methods.bayes.sweep import Inputs, State, sweep

ScorerBuilder = Callable[[Inputs, State], BayesScorer]
# The fit has settled when a sweep moves the missing cells by this share of their standard deviation. Late on it may
# be more: by then the slope and the noise only trade against each other.
TOLERANCE = 4e-3
# Missing cells are weighted against the noise, and run away if that vanishes, as it does when a column is repeated.
LEAST_NOISE = 1e-4
_FEWEST_SWEEPS = 10
_PATIENT_SWEEPS = 50
_FIRST_SLOPE = 2.0
_FIRST_RATE = 0.01  # of dropouts, and of analytes switched off
_REPLICATES = 0.7  # the share of the variance in the analytes' levels, for the samples to be replicates
_FEWEST_TAILED = 100  # analytes, to learn their tails from


def refit(
    data: Inputs,
    state: State,
    scorer_of: ScorerBuilder,
    evidence: Evidence,
    max_sweeps: int,
) -> tuple[BayesScorer, float]:
    """Go on from a fit to the observed cells alone. `data` is in double precision. Also returns the last move."""
    state = in_double(state)
    columns = replace(state.columns, precisions=np.minimum(state.columns.precisions, 1 / LEAST_NOISE))
    state = replace(state, columns=columns, variance=max(state.variance, LEAST_NOISE))
    scorer = scorer_of(data, state)
    if not len(evidence.sites.missing[0]):
        return scorer, 0.0

    previous_means: Floats | None = None
    move = 1.0
    stop = Stop.ITERATION_LIMIT
    for done in range(max_sweeps):
        announce("undetected cells", done)
        means, uncertainty, noise = scorer.moments_at(evidence.sites)
        if previous_means is not None:
            move = float(np.sqrt(np.mean((means - previous_means) ** 2 / (uncertainty + noise))))
            move /= max(1, done / _PATIENT_SWEEPS)
            if move < TOLERANCE and done >= min(_FEWEST_SWEEPS, max_sweeps - 1):
                stop = Stop.CONVERGED
                break

        cells, *counts = evidence.cells(means, uncertainty, noise)
        data = replace(data, cells=cells, counts=(Counts.of(counts[0]), Counts.of(counts[1])))
        try:
            state = sweep(data, state)
        except (FloatingPointError, np.linalg.LinAlgError):
            stop = Stop.NUMERICAL_FAILURE
            break
        previous_means = means
        scorer = scorer_of(data, state)
    return replace(scorer, stop=scorer.stop if stop.converged else stop), move


def _groupings(covariates: Covariates) -> Integers:
    """The samples singly, then by each feature that has few values."""
    coded = np.vstack([covariates.known, covariates.extra])
    groupings = [np.arange(len(coded))]
    for feature in np.unique(covariates.groups):
        groups = np.unique(coded[:, covariates.groups == feature], axis=0, return_inverse=True)[1].ravel()
        if 2 * groups.max() <= len(coded):
            groupings.append(groups)
    return np.array(groupings)


def _analyte_side(sites: Sites) -> tuple[int, bool]:
    """The side of the analytes, and whether the samples are replicates.

    They are where one side's levels are most of the variance. Otherwise the analytes are the longer side.
    """
    level_variances = []
    for slots in sites.observed:
        levels = np.bincount(slots, sites.values) / np.maximum(np.bincount(slots), 1)
        level_variances.append(levels[slots].var())

    if max(level_variances) > _REPLICATES * sites.values.var():
        return int(level_variances[1] > level_variances[0]), True
    return int(sites.shape[1] > sites.shape[0]), False


def _first_curve(problem: Problem, sites: Sites, limits_known: bool) -> Detection:
    side, replicates = _analyte_side(sites)
    # From a flat curve, bright analytes with gaps could turn the slope the wrong way.
    middle = np.quantile(sites.values, len(sites.missing[0]) / len(sites.order) / 2)
    curve = Detection(
        rows=np.zeros(problem.slot_counts[0]),
        columns=np.full(problem.slot_counts[1], 0.0 if limits_known else -_FIRST_SLOPE * middle),
        slope=_FIRST_SLOPE,
        dropout=_FIRST_RATE,
        side=side,
        replicates=replicates,
        off_rate=_FIRST_RATE,
        groupings=_groupings(problem.covariates[1 - side]),
        shares=np.zeros(0),
        switched=np.zeros(0, bool),
    )
    if not len(sites.missing[0]):  # nothing shows that new rows' gaps would be low
        return replace(curve, columns=0 * curve.columns, slope=0.0, off_rate=0.0)
    return curve


def fit_undetected(
    problem: Problem, data: Inputs, state: State, scorer_of: ScorerBuilder, known: KnownLimits | None, max_sweeps: int
) -> BayesScorer:
    """Every cell that applies and has no value went undetected."""
    transform = scorer_of(data, in_double(state)).transform
    width = data.cells.shape[1]
    sites = Sites(data.cells, undetected(problem.layout.mask, width), width, LEAST_NOISE)
    curve = _first_curve(problem, sites, limits_known=known is not None)
    if known is not None:
        curve = known.curve(transform, curve)

    evidence = Undetected(sites, curve, learn=True)
    scorer, move = refit(data, state, scorer_of, evidence, max_sweeps)
    if move >= TOLERANCE:
        scorer.stop.warn("The fit to undetected cells", "Raise max_iterations, or lower max_rank.", move, TOLERANCE)

    analytes = scorer.columns if curve.side else scorer.rows
    if curve.replicates and len(analytes.precisions) >= _FEWEST_TAILED:
        heavy_tailed = replace(analytes.prior, tails=tails.EVEN_SHARES)
        scorer = scorer.settled(evidence, curve.side, heavy_tailed, analytes.prior_means, learn=True)
    return scorer.with_detection(evidence)
