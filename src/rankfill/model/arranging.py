"""The default fits a table in order in its tidy form, and answers in the table's own."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from rankfill.common.arrays import Integers
from rankfill.data.matrix import Matrix
from rankfill.errors import InputError
from rankfill.methods.base import Method, Problem
from rankfill.methods.scorer import Scorer
from rankfill.model import fitting, folding
from rankfill.model.model import Model
from rankfill.model.posing import laid_out
from rankfill.model.rearranged import Rearranged
from rankfill.model.settings import Options
from rankfill.model.tidy import Tidied, is_tidy, tidied
from rankfill.validation.holdout import HeldOut, ValidatingMethod


@dataclass(frozen=True, eq=False)
class _Answering(Method):
    """It fits nothing but the mechanism, and answers from a model of the tidy form."""

    inner: Model
    tidy: Tidied

    def fit(self, problem: Problem) -> Scorer:
        own = self.inner.scorer
        bounds = replace(problem.transform.bounds, description=own.transform.bounds.description)
        return Rearranged(
            transform=replace(problem.transform, bounds=bounds),
            description=own.description,
            stop=own.stop,
            propensity=problem.fitted_mechanism(),
            tuning=own.tuning,
            inner=self.inner,
            coordinates=self.tidy.coordinates,
        )


def fit(
    options: Options, data: Matrix, skipped: Matrix | None, warm: fitting.Warm = None
) -> tuple[Model, HeldOut | None]:
    """As `fitting.fit`. Any held-out cells are those of the model's tidy form."""
    has_side_data = any(each is not None for each in (options.row_features, options.column_features, options.reference))
    if not isinstance(options.method, ValidatingMethod) or has_side_data or not len(data) or is_tidy(data):
        return fitting.fit(options, data, skipped, warm)
    tidy = tidied(data, skipped)
    own_options = replace(options, bounds=_tidy_bounds(options, data, tidy))
    inner, held = fitting.fit(own_options, tidy.data, tidy.skipped)
    if held is None:
        inner, held = fitting.calibrated(inner, own_options, tidy.data, tidy.skipped)
    return _outer(options, data, skipped, inner, tidy), held


def _tidy_bounds(options: Options, data: Matrix, tidy: Tidied) -> object:
    """Bounds by name may be those of a stacked variable, or of the column that holds several."""
    if not isinstance(options.bounds, Mapping):
        return options.bounds
    names = tidy.data.column_labels
    bounds: dict[object, object] = {}
    for name, ends in options.bounds.items():
        column = data.column_labels.search(name)
        if column >= 0 and tidy.sources is not None:
            bounds |= dict.fromkeys(names.values[tidy.sources == column].tolist(), ends)
        elif column >= 0 and data.shape[1] == 1:
            return ends
        else:
            bounds[name] = ends
    return bounds


def _outer(options: Options, data: Matrix, skipped: Matrix | None, inner: Model, tidy: Tidied) -> Model:
    """Of the table as it lies."""
    bounds = None if isinstance(options.bounds, Mapping) else options.bounds
    answering = Options(_Answering(inner, tidy), bounds=bounds, log=options.log, seed=options.seed)
    layout = laid_out(answering, data.estimated(), skipped)
    model, _ = fitting.fit_layout(answering, layout, data.schema, data.shape[1], ())
    return replace(model, settings=options.settings(inner.settings.tuned), notes=(*data.notes, *inner.notes))


def on_other_times(model: Model, data: Matrix, skipped: Matrix | None, columns: Integers) -> tuple[Model, Integers]:
    """A model of another ordered table, and its position for each of that table's columns.

    The rows are folded in. A table that has a variable or a period across which the model lacks is fitted afresh.
    """
    settings = model.settings
    assert settings.method is not None
    options = Options(settings.method, bounds=settings.bounds, log=settings.log, seed=settings.seed)
    own_columns = np.arange(data.shape[1])
    if data.schema.order is None:
        raise InputError(
            f"This fit's {model.schema.order}, so new rows need their times too. Give them in the form of the fitted "
            "table, or fit with order=False."
        )
    if model.tidy is None:
        if np.all(columns >= 0):
            return folding.fold_rows(model, data, skipped, columns, None), columns
        return fit(options, data, skipped)[0], own_columns

    tidy, inner = tidied(data, skipped), model.tidy.inner
    inner_columns = inner.columns.labels.search(tidy.data.column_labels.values)
    lies_alike = (tidy.coordinates.records is None) == (model.tidy.coordinates.records is None)
    if np.any(inner_columns < 0) or not lies_alike:
        return fit(options, data, skipped)[0], own_columns
    folded = folding.fold_rows(inner, tidy.data, tidy.skipped, inner_columns, None)
    tidy = replace(tidy, coordinates=replace(tidy.coordinates, columns=inner_columns))
    return _outer(options, data, skipped, folded, tidy), own_columns
