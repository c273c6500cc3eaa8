"""The models that the default method weighs. Each says for itself which problems it supports."""

from rankfill.auto.candidates.base import Candidate
from rankfill.auto.candidates.clicks import ClicksCandidate
from rankfill.auto.candidates.low_rank import LowRankCandidate, PowerLowRankCandidate
from rankfill.auto.candidates.mixture import MixtureCandidate
from rankfill.auto.candidates.ordered import PanelCandidate, SeriesCandidate, StructuralCandidate
from rankfill.auto.candidates.shrunk import ShrunkCandidate
from rankfill.auto.candidates.simple import SimpleCandidate
from rankfill.auto.candidates.trees import TreesCandidate
from rankfill.auto.candidates.units import UnitEffectsCandidate

# In the order in which they are tried. Where nothing can be validated, the first that supports a problem serves alone.
CANDIDATES: list[Candidate] = [
    ClicksCandidate(),
    LowRankCandidate(),
    MixtureCandidate(),
    TreesCandidate(),
    UnitEffectsCandidate(),
    PowerLowRankCandidate(),
    PanelCandidate(),
    SeriesCandidate(),
    StructuralCandidate(),
    ShrunkCandidate(),
    SimpleCandidate(),
]
