"""The plain fill, so that the ensemble is never much worse than it is."""

from rankfill.auto.candidates.base import Candidate, Context, Variant
from rankfill.methods.simple import ColumnMeans


class SimpleCandidate(Candidate):
    relates_columns = False

    def variants(self, context: Context) -> list[Variant]:
        return [Variant("column mean", ColumnMeans(context.column_scales))]
