"""The plain fills, so that the ensemble is never much worse than they are."""

from rankfill.auto.candidates.base import Candidate, Context, Variant
from rankfill.methods.simple import Additive, ColumnMeans


class SimpleCandidate(Candidate):
    def variants(self, context: Context) -> list[Variant]:
        return [
            Variant("offsets", Additive(context.column_scales)),
            Variant("column mean", ColumnMeans(context.column_scales)),
        ]
