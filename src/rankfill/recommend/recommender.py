"""What each row is likely to choose and like: candidates from the mask's neighbours, ranked with the values."""

import copy
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import polars as pl
from scipy.special import expit

from rankfill import limits
from rankfill.common.arrays import Array, Floats, Integers
from rankfill.data.labels import Labels, as_ids
from rankfill.engine.cells import Cells
from rankfill.engine.kernels.ease import shortlist
from rankfill.engine.shard import Shard
from rankfill.errors import InputError
from rankfill.model.folding import lay_out_rows
from rankfill.model.model import AlignedData, Model
from rankfill.propensity import FactoredPropensity
from rankfill.recommend.ease import EASE
from rankfill.recommend.ranking import Lists, in_batches
from rankfill.tables.frames import as_frame
from rankfill.tables.observations import Observations
from rankfill.transforms.transform import Transform

_SHORTLIST, _SHORTLIST_A_PLACE = 10, 2
_POPULARITY = 0.02  # of a column's share of the rows: it decides for a row with no cells
_LIKED, _SHARPNESS = 0.5, 1.25  # a value so many deviations above the mean is as likely to please as not
_AFFINITY = 0.1  # the power of a row's odds of choosing a column, over the typical row's
_BLOCK_CANDIDATES = 1 << 15


def _strengths(values: Floats, columns: Integers, transform: Transform) -> Floats:
    """A choice says more of the next one if it was liked."""
    return np.asarray(1.6 * expit(2 * transform.scores(values, columns)), np.float32)


def _as_choices(shard: Shard, transform: Transform) -> Shard:
    return replace(shard, values=_strengths(shard.values, shard.pattern.indices, transform))


def suits(model: Model) -> bool:
    """Whether the cells look like choices, which someone will want lists from: sparse ones, or ratings of a few items."""
    schema = model.schema
    few_items = model.shape[1] <= limits.NEIGHBOUR_COLUMNS and (schema.layout == "long" or schema.variables.are_ratings)
    return schema.order is None and (schema.regime.is_sparse or few_items)


def with_ease(model: Model, cells: Cells) -> Model:
    """`cells` are on the model's lines, and must be most of those that it was fitted on."""
    if 2 * cells.size < model.column_counts.sum():
        raise InputError(
            "This model has not learned what rows choose, and these cells are too few to learn it from. Give the whole "
            "data, or call `recommend` once on the original fit before `save`."
        )
    propensity = model.scorer.propensity
    directions: Floats = np.zeros((cells.shape[1], 0))
    if isinstance(propensity, FactoredPropensity):
        directions = propensity.right[np.minimum(np.arange(cells.shape[1]), len(propensity.right) - 1)]
    choices = cells.derive(_as_choices, model.scorer.transform)
    return replace(model, ease=EASE.learn(choices, len(model.column_counts), directions))


def cells_of(model: Model, aligned: AlignedData) -> Cells:
    return lay_out_rows(model, aligned.data.estimated(), None, aligned.columns, False).cells


def _is_cells(given: Any) -> bool:
    """As against a list of column ids."""
    listed = isinstance(given, list | tuple) and any(np.ndim(each) for each in given[:2])
    return bool(listed) or len(getattr(given, "shape", ())) == 2


def within_rows(given: Any, rows: Labels) -> Any:
    """Pairs, or a frame of ids, less the cells of other rows. Anything else stays as it is."""
    if given is None or not _is_cells(given):
        return given
    if (frame := as_frame(given)) is not None and len(frame.columns) == 2:
        first, second = sorted(frame.columns, key=lambda name: name != rows.name)
        given = frame[first].to_native(), frame[second].to_native()
    if not isinstance(given, list | tuple):
        return given
    sides = np.broadcast_arrays(*map(as_ids, given if isinstance(given, tuple) else zip(*given, strict=True)))
    return tuple(side[rows.search(sides[0]) >= 0] for side in sides)


def _by_row(cells: Observations) -> tuple[Integers, Integers]:
    starts = np.searchsorted(cells.rows, np.arange(cells.shape[0] + 1, dtype=cells.rows.dtype))
    return starts, np.require(cells.columns, np.int32, ["C", "W"])


class Recommender:
    """All that does not depend on the row is found once, so that one row's list takes well under a millisecond."""

    def __init__(self, model: Model, aligned: AlignedData, candidates: Any = None, exclude: Any = None) -> None:
        self.model, self.aligned, data = model, aligned, aligned.data.estimated()
        self.lines = (model.columns.at(aligned.columns) % len(model.column_counts)).astype(np.int32)
        counts = model.column_counts[self.lines]
        self.popularity = (_POPULARITY * (counts + 0.5) / (model.column_counts.max() + 1) / 2).astype(np.float32)
        self.chosen = self.taken = _by_row(data)
        self.strengths = _strengths(data.values, self.lines[data.columns], model.scorer.transform)
        self.with_values = not model.clicks
        allowed = model.are_amounts(aligned.columns)
        barred = [] if aligned.skipped is None else [(aligned.skipped.rows, aligned.skipped.columns)]
        if exclude is not None and _is_cells(exclude):
            barred.append(self._known(exclude))
        elif exclude is not None:
            allowed[(found := data.column_labels.search(as_ids(exclude).ravel()))[found >= 0]] = False
        if barred:
            self.taken = _by_row(
                data.marking(*map(np.concatenate, zip(*barred, (data.rows, data.columns), strict=True)))
            )
        if candidates is not None and _is_cells(candidates):
            rows, columns = data.locate(within_rows(candidates, data.row_labels))
            self.offered = _by_row(data.marking(rows[allowed[columns]], columns[allowed[columns]]))
        else:
            if candidates is not None:
                allowed &= np.isin(np.arange(len(allowed)), self._columns(candidates))
            order = np.lexsort((self.lines, -counts)).astype(np.int32)
            self.offered = np.zeros(0, np.int64), order[allowed[order]]
        self.places = np.full(len(model.column_counts), -1, np.int32)
        self.places[self.lines[allowed]] = np.flatnonzero(allowed)

    def _columns(self, ids: Any) -> Integers:
        ids = as_ids(list(ids) if isinstance(ids, set) else ids).ravel()
        if np.any((found := self.aligned.data.column_labels.search(ids)) < 0):
            raise InputError(
                f"The candidate {ids[found < 0].tolist()[0]!r} is no column of the fit. Leave it out, or `update`."
            )
        return found

    def _known(self, cells: Any) -> tuple[Integers, Integers]:
        """A list of cells to leave out may well name ids that are not here."""
        data = self.aligned.data
        if isinstance(cells := within_rows(cells, data.row_labels), tuple):
            cells = tuple(side[data.column_labels.search(cells[1]) >= 0] for side in cells)
        return data.locate(cells)

    def by_popularity(self) -> "Recommender":
        """The same lists for every row, but for its own cells."""
        plain = copy.copy(self)
        plain.chosen, plain.with_values = (0 * self.chosen[0], self.chosen[1]), False
        return plain

    @cached_property
    def _lists(self) -> Lists:
        return Lists(self.aligned.data, "score")

    def best(self, rows: Integers, count: int) -> tuple[Integers, Integers, Integers, Floats]:
        """Positions of rows and columns, ranks from 1, and scores."""
        model, ease = self.model, self.model.ease
        assert ease is not None
        length = min(_SHORTLIST + _SHORTLIST_A_PLACE * count if self.with_values else count, len(self.lines))
        best, choice = np.full((len(rows), length), -1, np.int32), np.full((len(rows), length), -np.inf, np.float32)
        shortlist(
            rows, *self.chosen, self.strengths, *self.taken, *self.offered, self.lines, self.places, self.popularity,
            ease.columns, ease.weights, best, choice,
        )  # fmt: skip
        scores: Array = choice
        if self.with_values:
            cells = np.repeat(model.rows.slots[rows], length), self.lines[best.ravel()]
            liking = _SHARPNESS * (model.scorer.scores(*cells) - _LIKED)
            lift = _AFFINITY * model.scorer.affinities(*cells) * (model.row_counts[cells[0]] > 0)
            # A column that the row's choices speak against must not gain by being disliked.
            signs = np.sign(choice).ravel()
            scores = choice * ((expit(signs * liking) + 1e-9) * np.exp(signs * lift)).reshape(best.shape)
        order = np.argsort(-scores, axis=1, kind="stable")[:, :count]
        lines, ranks = np.nonzero(best[np.arange(len(rows))[:, None], order] >= 0)
        places = order[lines, ranks]
        return rows[lines], best[lines, places], ranks + 1, scores[lines, places].astype(np.float64)

    def frame(self, rows: Integers, count: int) -> pl.DataFrame:
        rows, columns, ranks, scores = self.best(rows, count)
        return self._lists.frame(rows, columns, ranks, self.model.predict(rows, self.aligned.columns[columns]), scores)

    def batches(self, rows: Integers, count: int) -> Iterator[pl.DataFrame]:
        size = _BLOCK_CANDIDATES // min(_SHORTLIST + _SHORTLIST_A_PLACE * count, len(self.lines))
        return in_batches(lambda some: self.frame(some, count), rows, size)
