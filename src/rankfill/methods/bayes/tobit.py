"""The low-rank model with censored cells, for what it expects of those cells."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from rankfill.censoring.detection import without_site
from rankfill.censoring.stated import CensoredPosterior
from rankfill.common.arrays import Booleans, Integers
from rankfill.common.stopping import quietly
from rankfill.data.censored import Censored
from rankfill.engine.cells import gathered, local_cells
from rankfill.methods.base import Problem
from rankfill.methods.bayes import censored
from rankfill.methods.bayes.evidence import PastLimits
from rankfill.methods.bayes.method import Bayes
from rankfill.methods.bayes.scorer import BayesScorer
from rankfill.methods.bayes.sites import Sites
from rankfill.methods.bayes.sweep import Inputs, State

_MOST_SWEEPS = 150


@dataclass(frozen=True, kw_only=True)
class _Tobit(Bayes):
    """Starts from a fit with each censored cell at its limit. `cells` go by line."""

    cells: Censored

    def evidence(self, sites: Sites, scorer: BayesScorer) -> PastLimits:
        return PastLimits(sites, scorer.transform.scores(self.cells.limits, self.cells.columns), self.cells.above)

    def _finished(
        self, problem: Problem, inputs: Callable[[type], Inputs], state: State, scorer_of: censored.Maker, known: Any
    ) -> BayesScorer:
        data, lines = inputs(np.float64), (self.cells.rows, self.cells.columns)
        (rows, columns, values), width = gathered(data.cells), data.cells.shape[1]
        exact = ~np.isin(rows.astype(np.int64) * width + columns, lines[0].astype(np.int64) * width + lines[1])
        cells = local_cells(rows[exact], columns[exact], values[exact], data.cells.shape)
        sites = problem.shared["sites"] = Sites(cells, lines, width, censored.LEAST_NOISE)
        evidence = self.evidence(sites, scorer_of(inputs(state.dtype), state))
        return censored.refit(data, state, scorer_of, evidence, _MOST_SWEEPS)[0]


def expected(
    problem: Problem, cells: Censored, lines: tuple[Integers, Integers], positive: Booleans
) -> CensoredPosterior:
    """Maximise the evidence of the exact values and of each censored one lying past its limit.

    The problem has those at their limits. Its `positive` columns are fitted on logarithms, so that they stay so.
    """
    problem = replace(problem, transform=replace(problem.transform, powers=1.0 - positive), reference=None)
    own_units = bool(problem.categories) or bool(np.ptp(positive[:-1] * 1))
    method = _Tobit(cells=replace(cells, rows=lines[0], columns=lines[1]), column_scales=own_units or None)
    with quietly():
        scorer = method.fit(problem)
    assert isinstance(scorer, BayesScorer)
    sites, transform, logged = problem.shared["sites"], scorer.transform, positive[lines[1]]
    means, uncertainty, noise = scorer.moments_at(sites)
    gradient, curvature, _ = method.evidence(sites, scorer).said(means, uncertainty, noise)
    means, uncertainty = without_site(means, uncertainty, gradient, curvature)
    # A few exact values can be fitted exactly, and that is no ground for certainty.
    least = 1 / (1 + np.bincount(sites.observed[1], minlength=len(positive))[lines[1]])
    scales = transform.scales[lines[1]]
    units = np.where(scales > 0, scales, np.where(logged | (cells.limits == 0), 1, np.abs(cells.limits)))
    normal = transform.centres[lines[1]] + scales * means, units * np.sqrt(uncertainty + noise + least)
    return CensoredPosterior.of(cells, lines, transform.bounds, logged, *normal)
