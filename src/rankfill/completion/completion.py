"""The one result of every method."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl

from rankfill.common.arrays import Array, Booleans, Floats
from rankfill.common.certificate import Certificate
from rankfill.common.settings import require_choice, require_count, require_level
from rankfill.completion import answers, matching, placing
from rankfill.completion.answers import AlignedData
from rankfill.completion.summary import check_frame, describe, summarise
from rankfill.data.labels import as_ids, identity, label_series
from rankfill.data.schema import Schema
from rankfill.engine import threads
from rankfill.engine.layout import locate_pairs
from rankfill.errors import InputError
from rankfill.io.completed import Fill, write_completed
from rankfill.io.destination import no_wider_than
from rankfill.io.source import Source
from rankfill.methods.base import Method
from rankfill.methods.scorer import Posterior, Tuning
from rankfill.model import fitting, folding, updating
from rankfill.model.fitting import Options
from rankfill.model.model import Model
from rankfill.propensity import FactoredPropensity, Propensity
from rankfill.recommend import ranking, similarity
from rankfill.recommend import recommender as recommending
from rankfill.recommend.recommender import Recommender
from rankfill.storage.saving import save_model
from rankfill.tables.observations import Observations
from rankfill.tables.rebuilding import in_library_of
from rankfill.tables.roles import unused_name
from rankfill.validation.holdout import HeldOut


class RemoteData(ABC):
    """The cells that a cluster fitted, for what is learned from them later. A copy of a fit does not keep them."""

    @property
    @abstractmethod
    def is_open(self) -> bool: ...

    @abstractmethod
    def calibrated(self, model: Model) -> tuple[Model, HeldOut | None]: ...

    @abstractmethod
    def with_ease(self, model: Model) -> Model: ...

    def __reduce__(self) -> tuple[Any, ...]:
        return type(None), ()


class Completion:
    """A fitted matrix. Cells are given by label, or by position where the data had no labels.

    `model` answers by position, and `aligned` holds the cells, which a loaded model lacks. `options` are there only
    where the fit can be made again. No file that it writes is open to more people than `mode` allows.
    """

    def __init__(
        self,
        model: Model,
        aligned: AlignedData | None = None,
        options: Options | None = None,
        held: HeldOut | None = None,
        thread_count: int | None = None,
        mode: int = 0o777,
        elsewhere: RemoteData | None = None,
    ) -> None:
        self._remote = elsewhere
        self.model, self.aligned, self.options, self._held = model, aligned, options, held
        self._threads, self.mode = thread_count, mode & (aligned.data.mode if aligned else mode)
        self._origin: Completion | None = None  # the fit that these rows were folded into, until it has neighbours
        self._recommender: Recommender | None = None

    def __repr__(self) -> str:
        return describe(self.model)

    @property
    def summary(self) -> dict[str, Any]:
        """The facts of `repr`, as plain values."""
        return summarise(self.model)

    @property
    def schema(self) -> Schema:
        """Each column's kind and the axes' order, as inferred or declared."""
        return self.model.schema

    @property
    def check(self) -> Any:
        """A frame, by column: kind, share missing, held-out error, the column mean's error, and the blend's weights."""
        if self.model.censored:
            raise InputError(
                "Observed cells cannot check the fills of undetected ones. `interval` gives the model's doubt."
            )
        return self._frame(check_frame(self.calibrate().model))

    @property
    def method(self) -> Method | None:
        """The method with whatever was tuned filled in, so that a refit gives the same answer. None after `load`."""
        return self.model.scorer.method if self.options else None

    @property
    def certificate(self) -> Certificate | None:
        """For the convex methods: objective, gap and converged."""
        return self.model.scorer.certificate

    @property
    def tuning(self) -> Tuning | None:
        """Held-out error against the setting that was tuned or, for the low-rank model, the evidence bound by sweep."""
        return self.model.scorer.tuning

    @property
    def propensity(self) -> Propensity:
        if self.model.scorer.propensity is None:
            raise InputError(
                "This model was fitted with your own propensities, which it does not keep. Use your table."
            )
        return self.model.scorer.propensity

    @property
    def row_factors(self) -> Any:
        """A frame of ids, offsets and factors. In standard units, a cell is two offsets plus the factors' product."""
        return self._frame(answers.factor_frame(self.model, 0))

    @property
    def column_factors(self) -> Any:
        """As `row_factors`, with the centre and scale that turn standard units into the data's."""
        return self._frame(answers.factor_frame(self.model, 1))

    def detection(self, rows: Any, columns: Any, values: Any) -> Floats:
        """The probability that these cells would be detected if they held these values. Needs detection limits."""
        model, transform = self.model, self.model.scorer.transform
        if (curve := transform.detection) is None:
            raise InputError("This fit has no detection curve. Fit with rankfill.Bayes(below_limit=True).")
        lines = model.slots(*locate_pairs(model.rows.labels, model.columns.labels, rows, columns))
        return curve.probabilities(*lines, transform.scores(np.asarray(values, float), lines[1]))[()]

    def predict(self, rows: Any, columns: Any) -> Array:
        """The values of cells, or a category's likeliest level. `rows` and `columns` broadcast against each other."""
        shape, *cells = matching.locate(self.model, rows, columns)
        with self.working():
            return answers.with_levels(self.model, self.model.predict(*cells), cells[1]).reshape(shape)[()]

    def probabilities(self, column: Any, rows: Any = None) -> Any:
        """A frame with the chance of each level of a category, for every row or for some."""
        model, labels = self.model, self.model.rows.labels.head(self.model.shape[0])
        ids = labels.values if rows is None else as_ids(rows).ravel()
        positions = matching.locate(model, ids, column)[1]
        if (place := int(model.columns.labels.locate(column))) not in model.categories.places:
            raise InputError(f"The column {column!r} is no category. Declare it as one with kinds=.")
        with self.working():
            found = dict(
                zip(
                    map(identity, model.schema.values[place].levels),
                    model.probabilities(positions, place).T,
                    strict=True,
                )
            )
        return self._frame(pl.DataFrame({unused_name(labels.name or "row", found): label_series(ids), **found}))

    def supported(self, rows: Any, columns: Any) -> Booleans:
        """False where the row or the column has no observed cell, so that the prediction rests on the others."""
        return self.model.supported(*locate_pairs(self.model.rows.labels, self.model.columns.labels, rows, columns))

    def deviation(self, rows: Any, columns: Any) -> Floats:
        """The posterior deviation of the noiseless values, on the scale that was fitted."""
        shape, *cells = matching.locate(self.model, rows, columns)
        scorer, lines = self.model.scorer, self.model.slots(*cells)
        if not isinstance(scorer, Posterior):
            raise InputError("Only the default method and 'bayes' have a posterior. `interval` works for every method.")
        with self.working():
            deviations = np.sqrt(scorer.variances(*lines)[0]) * scorer.transform.scales[lines[1]]
        return self.model.blanked(deviations, cells[1], True).reshape(shape)[()]

    def interval(self, rows: Any, columns: Any, level: float = 0.9) -> tuple[Floats, Floats]:
        """(low, high) for the values that would have been observed. The first call may take a second fit."""
        shape, *cells = matching.locate(self.model, rows, columns)
        with self.working():
            low, high = self._ready_for(level).interval(cells[0], cells[1], level)
        return low.reshape(shape)[()], high.reshape(shape)[()]

    def calibrate(self) -> "Completion":
        """Make any second fit that intervals need now, so that `save` and `fold_in` carry it. Returns this object."""
        if self.model.calibration is None and not self.model.censored:
            self.held_out()
        return self

    def held_out(self) -> HeldOut | None:
        """The cells behind the check and the intervals. None where there are too few to hold any out."""
        if self._held is None:
            if self.options is None:
                raise InputError(
                    "This model has no calibration for intervals. Call `calibrate()` on the original fit before `save` "
                    "or `fold_in`, or add --interval 0.9 to the `rankfill complete` that saves it."
                )
            if self.aligned is not None:
                self.model, self._held = fitting.calibrated(
                    self.model, self.options, self.aligned.data, self.aligned.skipped
                )
            elif self._remote and self._remote.is_open:
                self.model, self._held = self._remote.calibrated(self.model)
            else:
                raise InputError(
                    "Intervals take a second fit on the cluster. Call `calibrate()` before its client closes."
                )
        return self._held

    def filled(self, data: Any = None, *, skip: Any = None) -> Any:
        """The whole matrix in the input's type and labels, with observed cells untouched and skipped ones empty."""
        model, aligned = self._on(data, skip, "filled")
        with self.working():
            return aligned.data.rebuild(answers.filled(model, aligned))

    def sample(self, count: int, data: Any = None, *, skip: Any = None, seed: int = 0) -> list[Any]:
        """Multiple imputations, each like `filled()`, with the uncertainty of the fit and the noise of the values."""
        require_count("count", count)
        require_count("seed", seed, 0)
        model, aligned = self._on(data, skip, "sample")
        if data is not None and (isinstance(model.scorer, folding.Patched) or model.shape != self.model.shape):
            return self.fold_in(data, skip=skip).sample(count, seed=seed)
        with self.working():
            return list(map(aligned.data.rebuild, answers.draws(model, aligned, count, seed)))

    def top(self, count: int = 10, data: Any = None, *, rows: Any = None, skip: Any = None) -> Any:
        """A long frame of each row's best `count` columns among those it has no value in: row, column, rank, value."""
        require_count("count", count)
        model, aligned = self._on(data, skip, "top")
        chosen = ranking.chosen_rows(aligned.data, rows, count)
        with self.working():
            return in_library_of(aligned.data, pl.concat(ranking.top_batches(model, aligned, count, chosen)))

    def top_batches(self, count: int = 10) -> Iterator[pl.DataFrame]:
        """`top` for every row, as polars frames of bounded size."""
        require_count("count", count)
        model, aligned = self._on(None, None, "top")
        return self._worked(ranking.top_batches(model, aligned, count, np.arange(aligned.data.shape[0])))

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
        recommender = self._given_cells(data, skip, "recommend")._recommending(candidates, exclude)
        source = recommender.aligned.data
        if len(chosen := ranking.chosen_rows(source, rows, count)) == 1:
            return in_library_of(source, recommender.frame(chosen, count))
        with self.working():
            return in_library_of(source, pl.concat(recommender.batches(chosen, count)))

    def recommend_batches(self, count: int = 10, candidates: Any = None, exclude: Any = None) -> Iterator[pl.DataFrame]:
        """`recommend` for every row, as polars frames of bounded size."""
        require_count("count", count)
        recommender = self._given_cells(None, None, "recommend")._recommending(candidates, exclude)
        return self._worked(recommender.batches(np.arange(recommender.aligned.data.shape[0]), count))

    def _recommending(self, candidates: Any, exclude: Any) -> Recommender:
        assert self.aligned is not None
        self.learn_ease()
        if candidates is not None or exclude is not None:
            return Recommender(self.model, self.aligned, candidates, exclude)
        self._recommender = self._recommender or Recommender(self.model, self.aligned)
        return self._recommender

    def learn_ease(self) -> None:
        """What rows choose, from the fitted cells if they are to be had, and otherwise from these."""
        if self.model.ease is None and self._origin is not None:
            self._origin.learn_ease()
            self.model, self._origin = replace(self.model, ease=self._origin.model.ease), None
        if self.model.ease is None and self._remote and self._remote.is_open:
            self.model = self._remote.with_ease(self.model)
        if self.model.ease is None and self.aligned is not None:
            with self.working():
                self.model = recommending.with_ease(self.model, recommending.cells_of(self.model, self.aligned))

    def similar(self, column: Any, count: int = 10) -> Any:
        """A frame of the columns most like this one: column, rank and similarity, from −1 to 1."""
        require_count("count", count)
        if np.ndim(position := self.model.columns.labels.locate(column)) or position < 0:
            raise InputError(
                f"Give one column of the fit, such as {self.model.columns.labels.show(0)}; got {column!r}."
            )
        with self.working():
            return self._frame(similarity.similar(self.model, int(position), count))

    def update(
        self, data: Any, *, row_features: Any = None, column_features: Any = None, skip: Any = None
    ) -> "Completion":
        """The fit of today's whole data, with its new rows, columns and cells, starting from this one."""
        options = updating.options_of(self.model, self.options, row_features, column_features)
        observations = fitting.suited(Observations.of(data, like=self.schema), options.method, strict=False)
        observations, skipped = fitting.skipping(observations, skip)
        with self.working():
            model, held = updating.updated(self.model, options, observations, skipped)
        aligned = AlignedData(observations, skipped, np.arange(observations.shape[1]))
        return Completion(model, aligned, options, held, self._threads, self.mode)

    def prediction_batches(self, rows: Any, columns: Any, level: float | None = None) -> Iterator[pl.DataFrame]:
        """A line for each pair of ids, in order, as polars frames of bounded size: value, any interval, supported."""
        ids = [each if isinstance(each, pl.Series) else label_series(as_ids(each)) for each in (rows, columns)]
        cells = matching.locate(self.model, rows, columns)[1:]
        return self._worked(answers.predictions(self._ready_for(level), (ids[0], ids[1]), *cells, level))

    def write(self, path: Source, *, level: float | None = None, mark: bool = False, draws: int | None = None) -> None:
        """Write the completed table, a block at a time, in the format that its name says.

        `level` adds the ends of intervals, and `mark` a column for each of a wide table's that says which cells were
        filled. `draws` writes that many imputations in place of the fills, numbered, in one table.
        """
        model, aligned = self._ready_for(level), self._on(None, None, "write")[1]
        fills: Fill | Iterator[Fill] = answers.fill_of(model, aligned, level)
        if draws is not None:
            require_count("draws", draws)
            seed = self.options.seed if self.options else 0
            fills = (_looking_up(draw) for draw in answers.draws(model, aligned, draws, seed))
        with self.working():
            write_completed(aligned.data, fills, path, mark)

    def given(self, data: Any, *, row_features: Any = None, skip: Any = None) -> "Completion":
        """This fit on a table. Rows whose cells it was fitted on keep their fit, and the others are folded in."""
        with self.working():
            model, aligned, count = placing.given(self.model, data, skip, row_features)
        found = self._derived(model, aligned)
        found.folded_in = count
        return found

    folded_in = 0
    """How many rows `given` folded in."""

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
        with self.working():
            if side == "rows":
                return self._derived(*placing.new_rows(self.model, new_rows, skip, row_features))
            return self._derived(*placing.new_columns(self.model, new_rows, skip, column_features), False)

    def _derived(self, model: Model, aligned: AlignedData, same_columns: bool = True) -> "Completion":
        found = Completion(model, aligned, None, None, self._threads, self.mode)
        found._origin = self if same_columns and model.ease is None else None
        return found

    def without_cells(self, *, rows: bool = True) -> "Completion":
        """What a model file would hold. With `rows=False`, that is nothing about any one row."""
        with self.working():
            model = self.model if rows else folding.without_rows(self.model)
        if not isinstance(model.scorer.propensity, FactoredPropensity):  # the user's own table holds their cells
            model = replace(model, scorer=replace(model.scorer, propensity=None, method=None))
        return Completion(model, thread_count=self._threads, mode=self.mode)

    def save(self, path: Source, *, rows: bool = True) -> None:
        """Write one file, without the observed cells. docs/model-file.md says what it reveals."""
        if self._remote or (self.options and self.aligned and recommending.suits(self.model, self.aligned.data)):
            self.learn_ease()  # the model may have to recommend without these cells
        with self.working():
            save_model(path, self.without_cells(rows=rows).model)

    @contextmanager
    def working(self) -> Iterator[None]:
        """On this fit's threads, and with its limit on the permissions of files."""
        with threads.using(self._threads), no_wider_than(self.mode):
            yield

    def _worked(self, batches: Iterator[pl.DataFrame]) -> Iterator[pl.DataFrame]:
        while True:
            with self.working():
                batch = next(batches, None)
            if batch is None:
                return
            yield batch

    def _ready_for(self, level: float | None) -> Model:
        if level is not None:
            require_level(level)
        return self.model if level is None else self.calibrate().model

    def _on(self, data: Any, skip: Any, name: str) -> tuple[Model, AlignedData]:
        fit = self._given_cells(data, skip, name)
        assert fit.aligned is not None
        return fit.model, fit.aligned

    def _given_cells(self, data: Any, skip: Any, name: str) -> "Completion":
        if data is None and self.aligned is None:
            raise InputError(f"This model holds none of the observed cells, so `{name}` needs them: pass data=.")
        if data is None and skip is not None:
            raise InputError("skip= goes with data=. For the data that was fitted, give it to `complete`.")
        return self if data is None else self.given(data, skip=skip)

    def _frame(self, frame: pl.DataFrame) -> Any:
        return in_library_of(self.aligned.data if self.aligned else None, frame)


def _looking_up(dense: Floats) -> Fill:
    return lambda rows, columns: {"value": dense[rows, columns]}
