"""The one result of every method."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import polars as pl

from rankfill import limits
from rankfill.common.arrays import Array, Booleans, Floats
from rankfill.common.certificate import Certificate
from rankfill.common.settings import require_choice, require_count
from rankfill.completion import answers, matching, placing
from rankfill.completion.state import FitState
from rankfill.completion.summary import describe, summarise, validation_frame
from rankfill.data.labels import as_ids, identity, label_series
from rankfill.data.schema import Schema
from rankfill.engine.layout import locate_pairs
from rankfill.errors import InputError
from rankfill.io.completed import Fill, write_completed
from rankfill.io.source import Source
from rankfill.kinds.category import Category
from rankfill.methods.base import Method
from rankfill.methods.scorer import Posterior, Tuning
from rankfill.model import updating
from rankfill.model.model import AlignedData, Model
from rankfill.model.patching import Patched
from rankfill.model.posing import skipping, suited
from rankfill.propensity import Propensity
from rankfill.recommend import ranking, recommender, similarity
from rankfill.storage.saving import save_model
from rankfill.tables.roles import unused_name


class Completion:
    """A fitted matrix, from `rankfill.complete` or `rankfill.load`.

    Cells are given by label, or by position where the data had no labels. `rows` and `columns` broadcast against each
    other. Frames come back as pandas where pandas went in, and otherwise as polars.
    """

    def __init__(self, state: FitState) -> None:
        self._state = state

    @property
    def _model(self) -> Model:
        return self._state.model

    def __repr__(self) -> str:
        return describe(self._model, self._state.aligned)

    @property
    def summary(self) -> dict[str, Any]:
        """The facts of `repr`, as plain values."""
        return summarise(self._model, self._state.aligned)

    @property
    def schema(self) -> Schema:
        """The table's keys, time and variables, and each variable's kind, as inferred or declared."""
        return self._model.schema

    @property
    def check(self) -> Any:
        """A frame, by column: kind, share missing, validation error, a simple fill's, and the stacking weights."""
        if self._model.censored:
            raise InputError(
                "Observed cells cannot validate the fills of undetected ones. `interval` gives the model's uncertainty."
            )
        return self._state.frame(validation_frame(self._state.calibrated()))

    @property
    def method(self) -> Method | None:
        """The method with whatever was tuned filled in, so that a refit gives the same answer.

        It is None for a loaded model that was fitted with a method or weights of your own.
        """
        return self._model.settings.tuned

    @property
    def certificate(self) -> Certificate | None:
        """For the convex methods: objective, gap and converged."""
        return self._model.scorer.certificate

    @property
    def tuning(self) -> Tuning | None:
        """Held-out error against the setting that was tuned or, for the low-rank model, the evidence bound by sweep."""
        return self._model.scorer.tuning

    @property
    def propensity(self) -> Propensity:
        """The fitted missing mechanism. Its `predict` gives each cell's probability of being observed."""
        if self._model.scorer.propensity is None:
            raise InputError(
                "This model was fitted with your own propensities, which it does not keep. Use your table."
            )
        return self._model.scorer.propensity

    @property
    def row_factors(self) -> Any:
        """A frame of ids, offsets and factors. In standard units, a cell is two offsets plus the factors' product."""
        return self._state.frame(answers.factor_frame(self._model, 0))

    @property
    def column_factors(self) -> Any:
        """As `row_factors`, with the centre and scale that turn standard units into the data's."""
        return self._state.frame(answers.factor_frame(self._model, 1))

    def detection(self, rows: Any, columns: Any, values: Any) -> Floats:
        """The probability that these cells would be detected if they held these values. Needs detection limits."""
        model, transform = self._model, self._model.scorer.transform
        if transform.detection is None:
            raise InputError("This fit has no detection curve. Fit with rankfill.Bayes(below_limit=True).")
        slots = model.slots(*locate_pairs(model.rows.labels, model.columns.labels, rows, columns))
        return transform.detection.probabilities(*slots, transform.scores(np.asarray(values, float), slots[1]))[()]

    def predict(self, rows: Any, columns: Any) -> Array:
        """The model's values, at observed cells too; for a category or an ordinal, the most probable level.

        Where the rows or the columns are labelled by times, it answers at absent and later times too.
        """
        model = self._state.reaching(rows, columns)
        shape, *cells = matching.locate(model, rows, columns)
        with self._state.working():
            values = model.predict(*cells)
        return answers.with_levels(model, values, cells[1]).reshape(shape)[()]

    def probabilities(self, column: Any, rows: Any = None) -> Any:
        """A frame with the probability of each level of a category or an ordinal, for every row or for some."""
        model = self._model
        labels = model.rows.labels.head(model.shape[0])
        ids = labels.values if rows is None else as_ids(rows).ravel()
        positions = matching.locate(model, ids, column)[1]
        place = int(model.columns.labels.locate(column))
        kind = model.encoding.kind(place)
        if place not in model.encoding.places or not isinstance(kind, Category):
            raise InputError(f"The column {column!r} is no category or ordinal. Declare it as one with kinds=.")
        if kind.is_coded:
            raise InputError(
                f"The column {column!r} has more than {limits.LEVELS} levels, so the fit keeps only each cell's "
                "likeliest. Count the levels in the draws of `sample` to see how sure it is."
            )
        with self._state.working():
            probabilities = kind.probabilities(model.forecast(positions, place))
        for constants in model.constants:
            settled, _, is_exact = constants.at(positions, np.full(len(positions), place))
            probabilities[is_exact] = settled[is_exact, None] == np.arange(len(kind.levels))
        by_level = dict(zip(map(identity, kind.levels), probabilities.T, strict=True))
        id_name = unused_name(labels.name or "row", by_level)
        return self._state.frame(pl.DataFrame({id_name: label_series(ids), **by_level}))

    def supported(self, rows: Any, columns: Any) -> Booleans:
        """False where the row or the column has no observed cell, so that the prediction rests on the others."""
        model = self._model
        return model.supported(*locate_pairs(model.rows.labels, model.columns.labels, rows, columns))

    def deviation(self, rows: Any, columns: Any) -> Floats:
        """The posterior standard deviation of the noiseless values, on the scale that was fitted.

        It is NaN for levels and angles.
        """
        model = self._state.reaching(rows, columns)
        scorer = model.scorer
        shape, *cells = matching.locate(model, rows, columns)
        if not isinstance(scorer, Posterior):
            raise InputError("Only the default method and 'bayes' have a posterior. `interval` works for every method.")
        slots = model.slots(*cells)
        with self._state.working():
            deviations = np.sqrt(scorer.variances(*slots)[0]) * scorer.transform.scales[slots[1]]
        return np.where(model.are_amounts(cells[1]), deviations, np.nan).reshape(shape)[()]

    def interval(self, rows: Any, columns: Any, level: float = 0.9) -> tuple[Array, Array]:
        """(low, high) for the values that would have been observed. The first call may take a second fit.

        An ordinal's ends are levels, and a category's are NaN. An angle's arc runs clockwise from `low` to `high`.
        """
        model = self._state.reaching(rows, columns, level)
        shape, *cells = matching.locate(model, rows, columns)
        with self._state.working():
            ends = model.interval(cells[0], cells[1], level)
        low, high = (answers.with_levels(model, end, cells[1]).reshape(shape)[()] for end in ends)
        return low, high

    def calibrate(self) -> "Completion":
        """Make any second fit that intervals need now, so that `save` and `fold_in` carry it. Returns this object."""
        self._state.calibrated()
        return self

    def filled(self, data: Any = None, *, skip: Any = None) -> Any:
        """The whole matrix in the input's type and labels, with observed cells untouched and skipped ones empty."""
        state = self._state.with_cells("filled", data, skip)
        with state.working():
            return answers.filled(state.model, state.cells)

    def sample(self, count: int, data: Any = None, *, skip: Any = None, seed: int = 0) -> list[Any]:
        """Multiple imputations, each like `filled()`, with the uncertainty of the fit and the noise of the values."""
        require_count("count", count)
        require_count("seed", seed, 0)
        state = self._state.with_cells("sample", data, skip)
        if data is not None and (isinstance(state.model.scorer, Patched) or state.model.shape != self._model.shape):
            return self.fold_in(data, skip=skip).sample(count, seed=seed)
        with state.working():
            return list(map(state.cells.data.rebuild, answers.draws(state.model, state.cells, count, seed)))

    def top(self, count: int = 10, data: Any = None, *, rows: Any = None, skip: Any = None) -> Any:
        """A long frame of each row's best `count` columns among those it has no value in: row, column, rank, value."""
        require_count("count", count)
        state = self._state.with_cells("top", data, skip)
        chosen = ranking.chosen_rows(state.cells.data, rows, count)
        with state.working():
            return state.frame(pl.concat(ranking.top_batches(state.model, state.cells, count, chosen)))

    def top_batches(self, count: int = 10) -> Iterator[pl.DataFrame]:
        """`top` for every row, as polars frames of bounded size."""
        require_count("count", count)
        state = self._state.with_cells("top")
        return state.worked(ranking.top_batches(state.model, state.cells, count, np.arange(state.cells.data.shape[0])))

    def recommend(
        self,
        count: int = 10,
        rows: Any = None,
        candidates: Any = None,
        *,
        exclude: Any = None,
        data: Any = None,
        skip: Any = None,
    ) -> Any:
        """A long frame of the columns that each row is most likely to choose and like: row, column, rank, value, score.

        `candidates` and `exclude` are lists of columns, or sets of cells. The first call learns what rows choose.
        """
        require_count("count", count)
        state = self._state.with_cells("recommend", data, skip)
        lists = state.recommender(candidates, exclude)
        chosen = ranking.chosen_rows(state.cells.data, rows, count)
        if len(chosen) == 1:  # a server's call, for which even setting up the threads would be slow
            return state.frame(lists.frame(chosen, count))
        with state.working():
            return state.frame(pl.concat(lists.batches(chosen, count)))

    def recommend_batches(self, count: int = 10, candidates: Any = None, exclude: Any = None) -> Iterator[pl.DataFrame]:
        """`recommend` for every row, as polars frames of bounded size."""
        require_count("count", count)
        state = self._state.with_cells("recommend")
        return state.worked(state.recommender(candidates, exclude).batches(np.arange(state.cells.data.shape[0]), count))

    def similar(self, column: Any, count: int = 10) -> Any:
        """A frame of the columns most like this one: column, rank and similarity, from −1 to 1."""
        require_count("count", count)
        labels = self._model.columns.labels
        position = labels.locate(column)
        if np.ndim(position) or position < 0:
            raise InputError(f"Give one column of the fit, such as {labels.show(0)}; got {column!r}.")
        with self._state.working():
            return self._state.frame(similarity.similar(self._model, int(position), count))

    def update(
        self, data: Any, *, row_features: Any = None, column_features: Any = None, skip: Any = None
    ) -> "Completion":
        """The fit of today's whole data, with its new rows, columns and cells, at this one's settings and seed."""
        state = self._state
        options = updating.options_of(state.model, state.options, row_features, column_features)
        observations = suited(updating.read_again(data, self.schema), options.method, strict=False)
        observations, skipped = skipping(observations, skip)
        with state.working():
            model, held = updating.updated(state.model, options, observations, skipped)
        aligned = AlignedData(observations, skipped, np.arange(observations.shape[1]))
        return Completion(FitState(model, aligned, options, held, state.threads, state.mode))

    def prediction_batches(self, rows: Any, columns: Any, level: float | None = None) -> Iterator[pl.DataFrame]:
        """A record for each pair of ids, in order, as polars frames of bounded size: value, any interval, supported."""
        ids = [each if isinstance(each, pl.Series) else label_series(as_ids(each)) for each in (rows, columns)]
        model = self._state.reaching(rows, columns, level)
        cells = matching.locate(model, rows, columns)[1:]
        return self._state.worked(answers.predictions(model, (ids[0], ids[1]), *cells, level))

    def write(self, path: Source, *, level: float | None = None, mark: bool = False, draws: int | None = None) -> None:
        """Write the completed table, a block at a time, in the format that its name says.

        `level` adds the ends of intervals, and `mark` a column for each of a wide table's that says which cells were
        filled. `draws` writes that many imputations in place of the fills, numbered, in one table.
        """
        model = self._state.ready_for(level)
        aligned = self._state.with_cells("write").cells
        fills: Fill | Iterator[Fill] = answers.fill_of(model, aligned, level)
        if draws is not None:
            require_count("draws", draws)
            fills = map(_looking_up, answers.draws(model, aligned, draws, model.settings.seed))
        with self._state.working():
            write_completed(aligned.data, fills, path, mark)

    def given(self, data: Any, *, row_features: Any = None, skip: Any = None) -> "Completion":
        """This fit on a table. Rows whose cells it was fitted on keep their fit, and the others are folded in."""
        return Completion(self._state.given(data, skip, row_features))

    def fold_in(
        self,
        new_rows: Any,
        *,
        side: str = "rows",
        row_features: Any = None,
        column_features: Any = None,
        skip: Any = None,
    ) -> "Completion":
        """The completion of other rows, from their own cells, without refitting. Columns are matched by label.

        With `side="columns"` it is that of other columns, on the fitted rows.
        """
        require_choice("side", side, ("rows", "columns"))
        if (column_features if side == "rows" else row_features) is not None:
            raise InputError("Give the features of the side that is folded in, and leave out the other's.")
        with self._state.working():
            if side == "rows":
                model, aligned = placing.new_rows(self._model, new_rows, skip, row_features)
            else:
                model, aligned = placing.new_columns(self._model, new_rows, skip, column_features)
        return Completion(self._state.derived(model, aligned, same_columns=side == "rows"))

    def save(self, path: Source, *, rows: bool = True) -> None:
        """Write one file with the model and its settings, but not the observed cells.

        With `rows=False` it holds nothing about any one row or unit, which takes a second fit if a category has ids
        or rare levels. docs/model-file.md says what a file reveals.
        """
        state = self._state if rows else self._state.anonymous()
        if state.remote or (state.options and state.aligned and recommender.suits(state.model)):
            state.learn_ease()  # the model may have to recommend without these cells
        with state.working():
            save_model(path, state.without_cells(rows=rows).model)


def state_of(fit: Completion) -> FitState:
    """For this package's own use."""
    return fit._state


def _looking_up(dense: Floats) -> Fill:
    return lambda rows, columns: {"value": dense[rows, columns]}
