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

Maker = Callable[[Inputs, State], BayesScorer]
# The fit has settled when a sweep moves the missing cells by this share of their deviation. Late on it may be more:
# by then the slope and the noise only trade against each other.
TOLERANCE = 4e-3
# Missing cells are weighted against the noise, and run away if that vanishes, as it does when a column is repeated.
LEAST_NOISE = 1e-4
_FEWEST_SWEEPS, _PATIENT_SWEEPS = 10, 50
_FIRST_SLOPE = 2.0
_FIRST_RATE = 0.01  # of dropouts, and of lines switched off
_REPLICATES = 0.7
_FEWEST_TAILED = 100  # lines, to learn their tails from


def refit(
    data: Inputs,
    state: State,
    scorer_of: Maker,
    evidence: Evidence,
    max_sweeps: int,
) -> tuple[BayesScorer, float]:
    """Go on from a fit to the observed cells alone. `data` is in double precision. Also returns the last move."""
    state = in_double(state)
    columns = replace(state.columns, precisions=np.minimum(state.columns.precisions, 1 / LEAST_NOISE))
    state = replace(state, columns=columns, variance=max(state.variance, LEAST_NOISE))
    scorer, count = scorer_of(data, state), len(evidence.sites.missing[0])
    before: Floats | None = None
    move, stop = float(bool(count)), Stop.of(not count)
    for done in range(max_sweeps if count else 0):
        announce("undetected cells", done)
        means, uncertainty, noise = scorer.moments_at(evidence.sites)
        if before is not None:
            move = float(np.sqrt(np.mean((means - before) ** 2 / (uncertainty + noise)))) / max(
                1, done / _PATIENT_SWEEPS
            )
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
        before, scorer = means, scorer_of(data, state)
    return replace(scorer, stop=scorer.stop if stop.converged else stop), move


def _groupings(covariates: Covariates) -> Integers:
    """The samples singly, then by each feature that has few values."""
    coded = np.vstack([covariates.known, covariates.extra])
    found = [np.arange(len(coded))]
    for feature in np.unique(covariates.groups):
        groups = np.unique(coded[:, covariates.groups == feature], axis=0, return_inverse=True)[1].ravel()
        found += [groups] * bool(2 * groups.max() <= len(coded))
    return np.array(found)


def fit_undetected(
    problem: Problem, data: Inputs, state: State, scorer_of: Maker, known: KnownLimits | None, max_sweeps: int
) -> BayesScorer:
    """Every cell that applies and has no value went undetected."""
    width, first = data.cells.shape[1], scorer_of(data, in_double(state))
    sites, transform = Sites(data.cells, undetected(problem.layout.mask, width), width, LEAST_NOISE), first.transform
    # Where one side's levels are most of the variance, its lines are what is measured, and the others are replicates.
    means = [np.bincount(lines, sites.values) / np.maximum(np.bincount(lines), 1) for lines in sites.observed]
    levels = [own[lines].var() for own, lines in zip(means, sites.observed, strict=True)]
    replicates = bool(max(levels) > _REPLICATES * sites.values.var())
    side = int(levels[1] > levels[0] if replicates else sites.shape[1] > sites.shape[0])
    # From a flat curve, bright lines with gaps could turn the slope the wrong way.
    middle = np.quantile(sites.values, len(sites.missing[0]) / len(sites.order) / 2)
    rows, columns = (
        np.zeros(problem.slot_counts[0]),
        np.full(problem.slot_counts[1], 0.0 if known else -_FIRST_SLOPE * middle),
    )
    groupings, unknown = _groupings(problem.covariates[1 - side]), np.zeros(0, bool)
    curve = Detection(
        rows, columns, _FIRST_SLOPE, _FIRST_RATE, side, replicates, _FIRST_RATE, groupings, np.zeros(0), unknown
    )
    if not len(sites.missing[0]):  # nothing shows that new rows' gaps would be low
        curve = replace(curve, columns=0 * columns, slope=0.0, off_rate=0.0)
    evidence = Undetected(sites, curve if known is None else known.curve(transform, curve), learn=True)
    scorer, move = refit(data, state, scorer_of, evidence, max_sweeps)
    if move >= TOLERANCE:
        scorer.stop.warn("The fit to undetected cells", "Raise max_iterations, or lower max_rank.", move, TOLERANCE)
    own = (scorer.rows, scorer.columns)[side]
    if replicates and len(own.precisions) >= _FEWEST_TAILED:
        scorer = scorer.settled(evidence, side, replace(own.prior, tails=tails.EVEN_SHARES), own.prior_means, True)
    return scorer.with_detection(evidence)
