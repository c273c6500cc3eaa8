"""The mechanism as the default method uses it."""

from dataclasses import dataclass, replace

from rankfill.common.progress import announce
from rankfill.engine.layout import Layout
from rankfill.propensity import correspondence, factored
from rankfill.propensity.base import FactoredPropensity, PropensityModel
from rankfill.propensity.likelihood import Likelihood
from rankfill.propensity.low_rank import STAGE, described
from rankfill.propensity.simple import UniformPropensity

_PENALTY = 0.8  # as a share of the noise's largest singular value
_WIDTH, _STEPS = 24, [8, 8, 8]
# With many cells and long sides, there is more to find and a better start to find it from.
_WIDER, _FEWER_STEPS, _WIDER_FROM_CELLS = 64, [10], 500_000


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
        announce(STAGE, 0)
        if layout.cells.size >= _WIDER_FROM_CELLS and min(layout.mask.shape) >= _WIDER:
            factors, rounds = correspondence.start(likelihood, _WIDER, seed), _FEWER_STEPS
        else:
            width, rounds = min(_WIDTH, *layout.mask.shape), _STEPS
            factors = factored.widen(likelihood, factored.start(likelihood, True), penalty, width, seed, rounds=1)
        for done, steps in enumerate(rounds, 1):
            factors = factored.descend(likelihood, factors, penalty, steps, intercept=True, zero_sum=False)
            announce(STAGE, done, len(rounds))
        factors = replace(factors, left=factors.left[:, : factors.rank], right=factors.right[:, : factors.rank])
        return described(layout, factors, penalty, [], "logistic", factors.rank)
