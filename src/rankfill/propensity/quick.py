"""The mechanism as the default method uses it."""

from dataclasses import dataclass

from rankfill.common.progress import announce
from rankfill.engine.layout import Layout
from rankfill.propensity import correspondence, factored
from rankfill.propensity.base import FactoredPropensity, PropensityModel
from rankfill.propensity.likelihood import Likelihood
from rankfill.propensity.low_rank import STAGE, described
from rankfill.propensity.simple import UniformPropensity

_PENALTY = 0.8  # as a share of the noise's largest singular value
_WIDTH = 24
_STEPS = [8, 8, 8]  # in each round
# With many cells and long sides, there is more to find and a better start to find it from.
_WIDER_FROM_CELLS = 500_000
_WIDER = 64
_FEWER_STEPS = [10]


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
            factors = correspondence.start(likelihood, _WIDER, seed)
            rounds = _FEWER_STEPS
        else:
            rank_zero = factored.start(likelihood, intercept=True)
            factors = factored.widen(likelihood, rank_zero, penalty, min(_WIDTH, *layout.mask.shape), seed, rounds=1)
            rounds = _STEPS

        for done, steps in enumerate(rounds, 1):
            factors = factored.descend(likelihood, factors, penalty, steps, intercept=True, zero_sum=False)
            announce(STAGE, done, len(rounds))
        return described(layout, factors.truncated(), penalty, [], "logistic", factors.rank)
