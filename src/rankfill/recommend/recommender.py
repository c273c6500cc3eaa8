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

_SHORTLIST = 10
_SHORTLIST_PER_RANK = 2
_POPULARITY = 0.02  # of a column's share of the rows: it decides for a row with no cells
_LIKED = 0.5  # a value so many standard deviations above the mean is as likely to please as not
_SHARPNESS = 1.25  # the log odds of pleasing, per standard deviation
_AFFINITY = 0.1  # the power of a row's odds of choosing a column, over the typical row's
_BLOCK_CANDIDATES = 1 << 15


def _strengths(values: Floats, columns: Integers, transform: Transform) -> Floats:
    """A choice says more of the next one if it was liked."""
    return np.asarray(1.6 * expit(2 * transform.scores(values, columns)), np.float32)


def _as_choices(shard: Shard, transform: Transform) -> Shard:
    return replace(shard, values=_strengths(shard.values, shard.pattern.indices, transform))


def suits(model: Model) -> bool:
    """Whether the cells look like choices that someone will want lists from: sparse ones, or ratings of few items."""
    schema = model.schema
    few_items = model.shape[1] <= limits.NEIGHBOUR_COLUMNS and (schema.layout == "long" or schema.variables.are_ratings)
    return schema.order is None and (schema.regime.is_sparse or few_items)


def with_ease(model: Model, cells: Cells) -> Model:
    """`cells` are on the model's slots, and must be most of those that it was fitted on."""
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
    listed = isinstance(given, list | tuple) and any(np.ndim(item) for item in given[:2])
    return bool(listed) or len(getattr(given, "shape", ())) == 2


def within_rows(given: Any, rows: Labels) -> Any:
    """Pairs, or a frame of ids, less the cells of other rows. Anything else stays as it is."""
    if given is None or not _is_cells(given):
        return given

    frame = as_frame(given)
    if frame is not None and len(frame.columns) == 2:
        first, second = sorted(frame.columns, key=lambda name: name != rows.name)
        given = frame[first].to_native(), frame[second].to_native()
    if not isinstance(given, list | tuple):
        return given

    ids_by_side = given if isinstance(given, tuple) else zip(*given, strict=True)
    sides = np.broadcast_arrays(*map(as_ids, ids_by_side))
    return tuple(side[rows.search(sides[0]) >= 0] for side in sides)


def _by_row(cells: Observations) -> tuple[Integers, Integers]:
    """In compressed form: where each row's cells start, and their columns."""
    starts = np.searchsorted(cells.rows, np.arange(cells.shape[0] + 1, dtype=cells.rows.dtype))
    return starts, np.require(cells.columns, np.int32, ["C", "W"])


class Recommender:
    """All that does not depend on the row is found once, so that one row's list takes well under a millisecond.

    Three sets of cells are kept in compressed form: those that each row has `chosen`, those `taken` out of its list,
    and those `offered` to it. Where all rows are offered the same columns, that set has no starts.
    """

    def __init__(self, model: Model, aligned: AlignedData, candidates: Any = None, exclude: Any = None) -> None:
        self.model = model
        self.aligned = aligned
        self.with_values = not model.clicks
        self.slots = (model.columns.at(aligned.columns) % len(model.column_counts)).astype(np.int32)
        counts = model.column_counts[self.slots]
        self.popularity = (_POPULARITY * (counts + 0.5) / (model.column_counts.max() + 1) / 2).astype(np.float32)

        data = aligned.data.estimated()
        self.chosen = _by_row(data)
        self.strengths = _strengths(data.values, self.slots[data.columns], model.scorer.transform)
        self.taken = self._taken(data, exclude)

        allowed = model.are_amounts(aligned.columns)
        if exclude is not None and not _is_cells(exclude):
            excluded = data.column_labels.search(as_ids(exclude).ravel())
            allowed[excluded[excluded >= 0]] = False
        if candidates is not None and _is_cells(candidates):
            rows, columns = data.locate(within_rows(candidates, data.row_labels))
            self.offered = _by_row(data.marking(rows[allowed[columns]], columns[allowed[columns]]))
        else:
            if candidates is not None:
                allowed &= np.isin(np.arange(len(allowed)), self._columns(candidates))
            by_popularity = np.lexsort((self.slots, -counts)).astype(np.int32)
            self.offered = np.zeros(0, np.int64), by_popularity[allowed[by_popularity]]

        self.column_of_slot = np.full(len(model.column_counts), -1, np.int32)
        self.column_of_slot[self.slots[allowed]] = np.flatnonzero(allowed)

    def _taken(self, data: Observations, exclude: Any) -> tuple[Integers, Integers]:
        """The chosen cells, with any that are skipped or excluded."""
        barred = []
        if self.aligned.skipped is not None:
            barred.append((self.aligned.skipped.rows, self.aligned.skipped.columns))
        if exclude is not None and _is_cells(exclude):
            barred.append(self._known(exclude))
        if not barred:
            return self.chosen

        rows, columns = zip(*barred, (data.rows, data.columns), strict=True)
        return _by_row(data.marking(np.concatenate(rows), np.concatenate(columns)))

    def _columns(self, ids: Any) -> Integers:
        ids = as_ids(list(ids) if isinstance(ids, set) else ids).ravel()
        positions = self.aligned.data.column_labels.search(ids)
        if np.any(positions < 0):
            unknown = ids[positions < 0].tolist()[0]
            raise InputError(f"The candidate {unknown!r} is no column of the fit. Leave it out, or `update`.")
        return positions

    def _known(self, cells: Any) -> tuple[Integers, Integers]:
        """A list of cells to leave out may well name ids that are not here."""
        data = self.aligned.data
        cells = within_rows(cells, data.row_labels)
        if isinstance(cells, tuple):
            cells = tuple(side[data.column_labels.search(cells[1]) >= 0] for side in cells)
        return data.locate(cells)

    def by_popularity(self) -> "Recommender":
        """The same lists for every row, but for its own cells."""
        plain = copy.copy(self)
        starts, columns = self.chosen
        plain.chosen = np.zeros_like(starts), columns
        plain.with_values = False
        return plain

    @cached_property
    def _lists(self) -> Lists:
        return Lists(self.aligned.data, "score")

    def _shortlists(self, rows: Integers, length: int) -> tuple[Integers, Floats]:
        """Each row's likeliest choices, in no order, and their scores under EASE. Places left over hold −1 and −∞."""
        ease = self.model.ease
        assert ease is not None
        columns = np.full((len(rows), length), -1, np.int32)
        scores = np.full((len(rows), length), -np.inf, np.float32)
        shortlist(
            rows, *self.chosen, self.strengths, *self.taken, *self.offered, self.slots, self.column_of_slot,
            self.popularity, ease.columns, ease.weights, columns, scores,
        )  # fmt: skip
        return columns, scores

    def _times_liking(self, rows: Integers, columns: Integers, scores: Floats) -> Array:
        """The shortlists' scores, times the probability that each column is liked and the lift from its propensity."""
        model = self.model
        row_slots = np.repeat(model.rows.slots[rows], columns.shape[1])
        column_slots = self.slots[columns.ravel()]
        liking = _SHARPNESS * (model.scorer.scores(row_slots, column_slots) - _LIKED)
        lift = _AFFINITY * model.scorer.affinities(row_slots, column_slots) * (model.row_counts[row_slots] > 0)

        # A column that the row's choices speak against must not gain by being disliked.
        signs = np.sign(scores).ravel()
        multipliers = (expit(signs * liking) + 1e-9) * np.exp(signs * lift)
        return np.asarray(scores * multipliers.reshape(columns.shape))

    def best(self, rows: Integers, count: int) -> tuple[Integers, Integers, Integers, Floats]:
        """Positions of rows and columns, ranks from 1, and scores."""
        length = _SHORTLIST + _SHORTLIST_PER_RANK * count if self.with_values else count
        columns, scores = self._shortlists(rows, min(length, len(self.slots)))
        if self.with_values:
            scores = self._times_liking(rows, columns, scores)

        order = np.argsort(-scores, axis=1, kind="stable")[:, :count]
        row_places, ranks = np.nonzero(columns[np.arange(len(rows))[:, None], order] >= 0)
        listed = row_places, order[row_places, ranks]
        return rows[row_places], columns[listed], ranks + 1, scores[listed].astype(np.float64)

    def frame(self, rows: Integers, count: int) -> pl.DataFrame:
        rows, columns, ranks, scores = self.best(rows, count)
        return self._lists.frame(rows, columns, ranks, self.model.predict(rows, self.aligned.columns[columns]), scores)

    def batches(self, rows: Integers, count: int) -> Iterator[pl.DataFrame]:
        size = _BLOCK_CANDIDATES // min(_SHORTLIST + _SHORTLIST_PER_RANK * count, len(self.slots))
        return in_batches(lambda block: self.frame(block, count), rows, size)
