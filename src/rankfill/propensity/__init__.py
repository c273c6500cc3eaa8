"""Who gets observed: models of the missing mechanism."""

from rankfill.propensity.base import FactoredPropensity, Propensity, PropensityModel
from rankfill.propensity.given import GivenPropensity
from rankfill.propensity.low_rank import LowRankPropensity
from rankfill.propensity.quick import QuickPropensity
from rankfill.propensity.simple import RowColumnPropensity, UniformPropensity

__all__ = [
    "FactoredPropensity",
    "GivenPropensity",
    "LowRankPropensity",
    "Propensity",
    "PropensityModel",
    "QuickPropensity",
    "RowColumnPropensity",
    "UniformPropensity",
]
