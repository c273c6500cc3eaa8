"""The one result of every method."""

from dataclasses import replace
from numbers import Real
from typing import Any

import numpy as np
import polars as pl

from rankfill.calibration import Calibration, calibrate
from rankfill.common.arrays import Array, Booleans, Floats, Integers
from rankfill.common.certificate import Certificate
from rankfill.common.settings import check_count
from rankfill.completion.folding import cells_by_line, fold
from rankfill.completion.matching import Matched, warn_of_unseen
from rankfill.completion.ranking import top_batches
from rankfill.completion.saving import save_model
from rankfill.completion.summary import describe, summarise
from rankfill.data import Observations
from rankfill.data.forms import LongForm, WideForm, unused_name
from rankfill.data.labels import as_ids
from rankfill.engine import tables, threads
from rankfill.engine.layout import Axis, locate_pairs
from rankfill.errors import InputError
from rankfill.io import label_series
from rankfill.io.table import Source
from rankfill.methods.base import Method, Tuning
from rankfill.model import Model
from rankfill.model.fitting import Recipe, logarithms
from rankfill.propensity import Propensity


class Completion:
    """A fitted matrix. Cells are given by label, or by position where the data had no labels."""

    def __init__(
        self,
        model: Model,
        matched: Matched | None = None,
        recipe: Recipe | None = None,
        calibration: Calibration | None = None,
        thread_count: int | None = None,
    ) -> None:
        """`matched` is absent after `load`, and `recipe`, with its tuned method, after `fold_in` too."""
        self._model, self._matched, self._recipe, self._calibration = model, matched, recipe, calibration
        self._threads = thread_count

    def __repr__(self) -> str:
        return describe(self._model)

    @property
    def summary(self) -> dict[str, Any]:
        """The facts of `repr`, as plain values."""
        return summarise(self._model, self._calibration is not None)

    @property
    def method(self) -> Method | None:
        """The method with whatever was tuned filled in, so that a refit gives the same answer. None after `load`."""
        return self._recipe.method if self._recipe else None

    @property
    def certificate(self) -> Certificate | None:
        """For the convex methods: objective, gap and converged."""
        return self._model.certificate

    @property
    def tuning(self) -> Tuning | None:
        """Held-out error against the setting that was tuned or, for the default, the evidence bound by sweep."""
        return self._model.tuning

    @property
    def propensity(self) -> Propensity:
        if self._model.propensity is None:
            raise InputError(
                "This model was fitted with your own propensities, which it does not keep. Use your table."
            )
        return self._model.propensity

    def detection(self, rows: Any, columns: Any, values: Any) -> Floats:
        """The probability that these cells would be detected if they held these values. Needs detection limits."""
        model = self._model
        found = locate_pairs(model.rows.labels, model.columns.labels, rows, columns)
        scores = np.log(values) if model.log else np.asarray(values, dtype=float)
        return model.estimate.detected(model.rows.at(found[0]), model.columns.at(found[1]), scores)[()]

    @property
    def row_factors(self) -> Any:
        """A frame of ids, offsets and factors. In standard units, a cell is two offsets plus the factors' product."""
        return self._factors(self._model.rows, self._model.estimate.row_offsets, self._model.estimate.left, "row")

    @property
    def column_factors(self) -> Any:
        """As `row_factors`, with the centre and scale that turn standard units into the data's."""
        estimate = self._model.estimate
        units = {"centre": estimate.scaling.centres, "scale": estimate.scaling.scales}
        return self._factors(self._model.columns, estimate.column_offsets, estimate.right, "column", **units)

    def predict(self, rows: Any, columns: Any) -> Floats:
        """The values of cells. `rows` and `columns` broadcast against each other."""
        shape, *cells = self._locate(rows, columns)
        with threads.using(self._threads):
            return self._model.predict(*cells).reshape(shape)[()]

    def supported(self, rows: Any, columns: Any) -> Booleans:
        """False where the row or the column has no observed cell, so that the prediction is the prior's."""
        return self._model.supported(*locate_pairs(self._model.rows.labels, self._model.columns.labels, rows, columns))

    def deviation(self, rows: Any, columns: Any) -> Floats:
        """The posterior deviation of the noiseless values, on the scale that was fitted. For the default method."""
        shape, *cells = self._locate(rows, columns)
        with threads.using(self._threads):
            variances = self._model.estimate.variances(self._model.rows.at(cells[0]), self._model.columns.at(cells[1]))
        if variances is None:
            raise InputError("Only the default method, 'bayes', has a posterior. `interval` works for every method.")
        return np.sqrt(variances[0]).reshape(shape)[()]

    def interval(self, rows: Any, columns: Any, level: float = 0.9) -> tuple[Floats, Floats]:
        """(low, high) for the values that would have been observed. The first call takes a second fit."""
        shape, *cells = self._locate(rows, columns)
        low, high = self._interval(*cells, level=level)
        return low.reshape(shape)[()], high.reshape(shape)[()]

    def calibrate(self) -> "Completion":
        """Make the second fit that intervals need now, so that `save` and `fold_in` carry it. Returns this object."""
        if self._calibration is None and not self._model.censored:
            if self._recipe is None or self._matched is None:
                raise InputError(
                    "This model has no calibration for intervals. Call `calibrate()` on the original fit before `save` "
                    "or `fold_in`, or add --interval 0.9 to the `rankfill complete` that saves it."
                )
            with threads.using(self._threads):
                self._calibration = calibrate(replace(self._recipe, checkpoint=None), self._matched.data, self._model)
        return self

    def filled(self, data: Any = None, *, skip: Any = None) -> Any:
        """The whole matrix in the input's type and labels, with observed cells untouched and skipped ones empty."""
        matched = self._match(data, skip, "filled")
        matched.data.check_dense()
        dense = np.empty(matched.data.shape)

        def block(rows: slice) -> None:
            dense[rows] = self._model.values_of(
                self._model.score_grid(matched.rows[rows], matched.columns), matched.columns
            )

        with threads.using(self._threads):
            threads.each(block, tables.slices(len(dense), dense.shape[1] // 4))
        return _rebuild(matched, dense)

    def sample(self, count: int, data: Any = None, *, skip: Any = None, seed: int = 0) -> list[Any]:
        """Multiple imputations, each like `filled()`, with the uncertainty of the fit and the noise of the values."""
        check_count("count", count)
        check_count("seed", seed, 0)
        matched, model = self._match(data, skip, "sample"), self._model
        observed, rows, columns = matched.data, model.rows.at(matched.rows), model.columns.at(matched.columns)
        observed.check_dense()
        observed = observed.select(model.column_counts[columns[observed.columns]] > 0)
        if len(observed) != model.row_counts.sum():
            raise InputError("Draws need the very cells that the model was fitted on. For other rows, `fold_in` first.")
        values = logarithms(observed).values if model.log else observed.values
        shape = len(model.row_counts), len(model.column_counts)
        cells = cells_by_line(rows[observed.rows], columns[observed.columns], values, shape)
        ends = np.array(model.bounds.at(matched.columns))
        if model.log:
            ends = np.log(ends, out=np.full(ends.shape, -np.inf), where=ends > 0)
        with threads.using(self._threads):
            draws = model.estimate.draws(cells, rows, columns, ends, count, seed)
            return [_rebuild(matched, model.values_of(draw, matched.columns)) for draw in draws]

    def top(self, count: int = 10, data: Any = None, *, rows: Any = None, skip: Any = None) -> Any:
        """A long frame of each row's best `count` columns among those it has no value in: row, column, rank, value."""
        check_count("count", count)
        matched = self._match(data, skip, "top")
        labels = matched.data.row_labels
        chosen = np.arange(len(labels)) if rows is None else labels.locate(rows).ravel()
        if np.any(chosen < 0):
            stray = as_ids(rows).ravel()[chosen < 0].tolist()[0]
            raise InputError(f"The data has no row {stray!r}. New rows go through `fold_in`.")
        with threads.using(self._threads):
            return _in_library_of(matched.data, pl.concat(top_batches(self._model, matched, count, chosen)))

    def fold_in(self, new_rows: Any, *, row_features: Any = None, skip: Any = None) -> "Completion":
        """The completion of other rows, from their own cells, without refitting. Columns are matched by label."""
        matched = Matched.of(self._model, new_rows, skip, new_rows=True)
        if not matched.data.shape[0]:
            raise InputError("There are no rows to fold in.")
        with threads.using(self._threads):
            model = fold(self._model, matched.data, matched.columns, matched.skipped, row_features)
        return Completion(model, matched, None, self._calibration, self._threads)

    def save(self, path: Source) -> None:
        """Write one file with the factors, labels and any calibration, and neither the values nor the mask."""
        save_model(path, self._model, self._calibration)

    def _interval(self, rows: Integers, columns: Integers, *, level: float) -> tuple[Floats, Floats]:
        if not (isinstance(level, Real) and 0 < level < 1):
            raise InputError(f"level must lie between 0 and 1, such as 0.9; got {level!r}.")
        model = self.calibrate()._model
        with threads.using(self._threads):
            if self._calibration is not None:
                ends: Any = self._calibration.score_interval(model, rows, columns, level)
            else:
                levels = (1 - level) / 2, (1 + level) / 2
                ends = model.estimate.quantiles(model.rows.at(rows), model.columns.at(columns), levels)
        return model.values_of(ends[0], columns), model.values_of(ends[1], columns)

    def _locate(self, rows: Any, columns: Any) -> tuple[tuple[int, ...], Integers, Integers]:
        sides = self._model.rows.labels, self._model.columns.labels
        found = locate_pairs(*sides, rows, columns)
        for keys, positions, labels, side in zip((rows, columns), found, sides, ("row", "column"), strict=True):
            warn_of_unseen(as_ids(keys), positions, labels, side)
        return found[0].shape, found[0].ravel(), found[1].ravel()

    def _match(self, data: Any, skip: Any, name: str) -> Matched:
        if data is not None:
            return Matched.of(self._model, data, skip)
        if self._matched is None:
            raise InputError(f"This model holds none of the observed cells, so `{name}` needs them: pass data=.")
        if skip is not None:
            raise InputError("skip= goes with data=. For the data that was fitted, give it to `complete`.")
        return self._matched

    def _factors(self, axis: Axis, offsets: Floats, factors: Floats, side: str, **more: Floats) -> Any:
        numbers = {**more, "offset": offsets} | {f"factor_{at + 1}": factor for at, factor in enumerate(factors.T)}
        table: dict[str, pl.Series | Array] = {
            unused_name(axis.labels.name or side, numbers): label_series(axis.labels)
        }
        frame = pl.DataFrame(table | {name: column[axis.slots] for name, column in numbers.items()})
        return _in_library_of(self._matched.data, frame) if self._matched else frame


def _rebuild(matched: Matched, dense: Floats) -> Any:
    if matched.skipped is not None:
        dense[matched.skipped.rows, matched.skipped.columns] = np.nan
    return matched.data.rebuild(dense)


def _in_library_of(data: Observations, frame: pl.DataFrame) -> Any:
    """A pandas frame for those who gave one, and otherwise a polars frame."""
    form = data.form
    if (isinstance(form, LongForm) and form.library == "pandas") or (
        isinstance(form, WideForm) and hasattr(form.carried, "iloc")
    ):
        import pandas

        return pandas.DataFrame({series.name: series.to_numpy() for series in frame})
    return frame
