"""The mechanism as the default method uses it."""

from dataclasses import dataclass, replace

from rankfill.common.progress import announce
from rankfill.engine.layout import Layout
from rankfill.propensity import factored
from rankfill.propensity.base import FactoredPropensity, PropensityModel
from rankfill.propensity.likelihood import Likelihood
from rankfill.propensity.low_rank import STAGE, described
from rankfill.propensity.simple import UniformPropensity

_PENALTY = 0.8  # as a share of the noise's largest singular value
_ROUNDS, _STEPS = 3, 8
_WIDTH, _WIDER, _MANY_CELLS = 24, 64, 500_000


@dataclass(frozen=True)
class QuickPropensity(PropensityModel):
    """A few steps on problem (3.1) at a fixed penalty, a little inside the noise.

    It keeps more factors than AIC would, since a weak one can still say something about the values.
    """

    def fit(self, layout: Layout, seed: int) -> FactoredPropensity:
        if layout.rate == 1:
            return UniformPropensity().fit(layout, seed)
        likelihood = Likelihood(layout, seed)
        penalty = _PENALTY * factored.noise_edge(likelihood)
        width = min(_WIDER if layout.cells.size >= _MANY_CELLS else _WIDTH, *layout.mask.shape)
        factors = factored.widen(likelihood, factored.start(likelihood, True), penalty, width, seed, rounds=1)
        for done in range(_ROUNDS):
            announce(STAGE, done, _ROUNDS)
            factors = factored.descend(likelihood, factors, penalty, _STEPS, intercept=True, zero_sum=False)
        announce(STAGE, _ROUNDS, _ROUNDS)
        factors = replace(factors, left=factors.left[:, : factors.rank], right=factors.right[:, : factors.rank])
        return described(layout, factors, penalty, [], "logistic", factors.rank)
