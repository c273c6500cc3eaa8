"""One value throughout, where only the missing mechanism has anything to learn."""

from dataclasses import dataclass, replace

from rankfill.auto.candidates.base import Candidate, Context, Variant
from rankfill.data.regime import Regime
from rankfill.methods.base import Method, Problem
from rankfill.methods.bayes.method import Bayes
from rankfill.methods.scorer import Scorer
from rankfill.methods.simple import Additive


@dataclass(frozen=True)
class MechanismAlone(Method):
    def fit(self, problem: Problem) -> Scorer:
        description = "clicks: one value throughout, so the mechanism alone is fitted"
        return replace(
            Additive().fit(problem), propensity=problem.fitted_mechanism(), description=description, method=None
        )


class ClicksCandidate(Candidate):
    regimes = (Regime.CLICKS,)
    needs_dense = False

    def variants(self, context: Context) -> list[Variant]:
        # A wide table may still be asked for draws, which take a posterior.
        is_log = context.problem.schema.layout == "long"
        return [Variant("clicks", MechanismAlone() if is_log else Bayes(mechanism=context.uses_mask))]
