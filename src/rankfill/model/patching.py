"""A model of a table in which some rows keep their fit, and the others are folded in."""

from dataclasses import dataclass, replace

import numpy as np

from rankfill.censoring.stated import CensoredPosterior
from rankfill.common.arrays import Booleans, Floats, Integers
from rankfill.engine.layout import Axis
from rankfill.methods.scorer import Posterior, Scorer
from rankfill.model.model import Model


@dataclass(frozen=True, eq=False, kw_only=True)
class Patched(Scorer):
    """Predicts from `fitted` in its own `height` row slots, and from `folded` in those after them."""

    fitted: Scorer
    folded: Scorer
    height: int

    def _either(self, name: str, rows: Integers, columns: Integers, leading: tuple[int, ...] = ()) -> Floats:
        """Call a method of each scorer on its own rows. Its answer has the `leading` axes before those of the cells."""
        answer = np.empty((*leading, *np.broadcast_shapes(rows.shape, columns.shape)))
        is_new = rows.ravel() >= self.height
        for scorer, own, first in ((self.fitted, ~is_new, 0), (self.folded, is_new, self.height)):
            found = getattr(scorer, name)(rows[own] - first, columns if rows.ndim > 1 else columns[own])
            if leading:
                answer[:, own] = found
            else:
                answer[own] = found
        return answer

    def scores(self, rows: Integers, columns: Integers) -> Floats:
        return self._either("scores", rows, columns)

    def unclipped(self, rows: Integers, columns: Integers) -> Floats:
        return self._either("unclipped", rows, columns)

    def affinities(self, rows: Integers, columns: Integers) -> Floats:
        return self._either("affinities", rows, columns)


@dataclass(frozen=True, eq=False, kw_only=True)
class PatchedPosterior(Patched):
    def variances(self, rows: Integers, columns: Integers) -> tuple[Floats, Floats]:
        uncertainty, noise = self._either("variances", rows, columns, leading=(2,))
        return uncertainty, noise


def patched(model: Model, folded: Model, rows: Integers, changed: Booleans) -> Model:
    """A model of `folded`'s rows that takes those not `changed` from the fitted one, where they stand at `rows`."""
    height, own = len(model.row_counts), model.scorer
    slots = np.where(changed, height + folded.rows.slots, model.rows.at(rows)).astype(np.int32)
    combine = PatchedPosterior if isinstance(own, Posterior) else Patched
    return replace(
        folded,
        rows=Axis(folded.rows.labels, slots),
        scorer=combine(
            transform=own.transform, description=own.description, fitted=own, folded=folded.scorer, height=height
        ),
        row_counts=np.r_[model.row_counts, folded.row_counts],
        calibration=None,
        censored_cells=CensoredPosterior.joined(model.censored_cells, folded.censored_cells, height),
    )
