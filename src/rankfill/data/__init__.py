"""Users' arrays and frames as labelled, sparse, immutable values."""

from rankfill.data.coding import FeatureCoding
from rankfill.data.features import Features
from rankfill.data.labels import Labels
from rankfill.data.observations import Observations

__all__ = ["FeatureCoding", "Features", "Labels", "Observations"]
