"""Completion as a scikit-learn transformer."""

from dataclasses import fields, is_dataclass, replace
from itertools import compress
from typing import Any, Self

import narwhals as nw
import numpy as np
from sklearn.base import BaseEstimator, OneToOneFeatureMixin, TransformerMixin
from sklearn.utils.validation import check_is_fitted, validate_data

from rankfill.api import complete
from rankfill.common.arrays import Array, Floats
from rankfill.completion.completion import Completion, state_of
from rankfill.data.labels import Labels, is_missing
from rankfill.data.schema import CARRY, Column, Schema
from rankfill.data.variables import Variables
from rankfill.errors import InputError
from rankfill.kinds import KINDS
from rankfill.kinds.kind import Kind
from rankfill.kinds.number import Number
from rankfill.methods.base import Method
from rankfill.model.privacy import are_public
from rankfill.presets import resolve
from rankfill.tables.columns import Inference
from rankfill.tables.declared import Declared, holds_numbers
from rankfill.tables.frames import as_frame, table_of
from rankfill.tables.levels import code_levels
from rankfill.tables.observations import Observations
from rankfill.tables.selection import is_scipy_sparse
from rankfill.tables.spelling import parse_numbers

_SETTING = "method__"


class Imputer(OneToOneFeatureMixin, TransformerMixin, BaseEstimator):  # type: ignore[misc]
    """Fill the cells that are NaN, null or masked. The parameters are those of `rankfill.complete`.

    `fit` learns the columns, and keeps nothing about any one training row or unit: no id, and no level that only a
    few rows have. `transform` folds each row in from its own cells and never refits, so no row's fills depend on the
    rows that come with it. `add_indicator` appends a column of ones and zeros for each that had gaps in `fit`. A
    method's own settings are parameters too, as `method__max_rank`.
    """

    def __init__(
        self,
        method: str | Method = "auto",
        *,
        kinds: Any = None,
        bounds: Any = None,
        log: bool = False,
        seed: int = 0,
        threads: int | None = None,
        add_indicator: bool = False,
    ) -> None:
        self.method = method
        self.kinds = kinds
        self.bounds = bounds
        self.log = log
        self.seed = seed
        self.threads = threads
        self.add_indicator = add_indicator

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        own = [part.name for part in fields(self.method)] if deep and is_dataclass(self.method) else list[str]()
        return {**super().get_params(deep), **{_SETTING + name: getattr(self.method, name) for name in own}}

    def set_params(self, **parameters: Any) -> Self:
        settings = {
            name.removeprefix(_SETTING): parameters.pop(name) for name in list(parameters) if name.startswith(_SETTING)
        }
        super().set_params(**parameters)
        if settings:
            method: Any = resolve(self.method)
            unknown = [name for name in settings if not hasattr(method, name)]
            if unknown:
                raise InputError(f"{type(method).__name__} has no setting {unknown[0]!r}. Choose a method that has.")
            self.method = replace(method, **settings)
        return self

    def fit(self, X: Any, y: Any = None) -> Self:
        self._levelled: dict[int, Kind] = {}
        self._carried: list[int] = []
        self._declared_numbers: dict[int, Kind] = {}
        table, _ = self._validate(X, reset=True)
        for place, name in self._declared().kinds_at(self._names()).items():
            if holds_numbers(name):
                self._declared_numbers[place] = KINDS[name](declared=True)
        fit = complete(
            self._cells(table), self.method, bounds=self.bounds, log=self.log, seed=self.seed, threads=self.threads
        )
        self.summary_: dict[str, Any] = fit.summary | {"notes": [], "switched_off": []}
        self.indicated_ = np.setdiff1d(
            np.flatnonzero(np.isnan(table).any(axis=0) & bool(self.add_indicator)), self._carried
        )
        self._columns = Completion(state_of(fit).anonymous().without_cells(rows=False))
        return self

    def transform(self, X: Any) -> Array:
        check_is_fitted(self, "summary_")
        table, items = self._validate(X, reset=False)
        gaps = np.isnan(table)
        gaps[:, self._carried] = False
        incomplete = gaps.any(axis=1)
        if incomplete.any():
            filled = self._columns.fold_in(self._cells(table[incomplete])).filled()
            table[incomplete] = np.nan_to_num(filled)  # a column that never had a value gets 0
        if items is not None:
            for place, column in enumerate(table.T):
                fills = column[gaps[:, place]]
                items[gaps[:, place], place] = (
                    np.fromiter(self._levelled[place].levels, object)[fills.astype(int)]
                    if place in self._levelled
                    else fills
                )
        whole = table if items is None else items
        return np.hstack([whole, gaps[:, self.indicated_].astype(table.dtype)]) if len(self.indicated_) else whole

    def get_feature_names_out(self, input_features: Any = None) -> Array:
        names = super().get_feature_names_out(input_features)
        return np.array([*names, *(f"missingindicator_{names[at]}" for at in self.indicated_)], object)

    def _declared(self) -> Declared:
        return Declared().adding(kinds=self.kinds)

    def _names(self) -> list[str]:
        return [str(name) for name in getattr(self, "feature_names_in_", range(self.n_features_in_))]

    def _cells(self, table: Floats) -> Observations:
        """Every column is fitted as it stands: none is taken for an id, and rows have no order."""
        names = getattr(self, "feature_names_in_", None)
        labels = Labels.range(table.shape[1]) if names is None else Labels.of(names)
        number = Number()
        known = self._levelled | self._declared_numbers
        kinds = [known.get(place, number) for place in range(table.shape[1])]
        columns = dict.fromkeys(labels.values.tolist(), Column("value"))
        schema = Schema("coded", columns, variables=Variables.along("columns", kinds, number))
        cells = table.astype(np.float64)
        for place, kind in self._levelled.items():  # a level that was not learned says nothing
            cells[cells[:, place] >= len(kind.levels), place] = np.nan
        return Observations.from_dense(cells, Labels.range(len(table)), labels, schema)

    def _validate(self, X: Any, *, reset: bool) -> tuple[Floats, Array | None]:
        """A copy as numbers, with NaN where missing; and, for a frame with text or categories, its cells as objects."""
        if is_scipy_sparse(X):
            raise InputError(
                "A sparse matrix is ambiguous here: to scikit-learn an absent cell is zero, and to rankfill it is "
                "missing. Give a dense array with NaN, or use rankfill.complete."
            )
        frame = as_frame(X)
        textual = self._declared().names_levels
        if frame is not None:
            textual |= any(
                not (dtype.is_float() or dtype.is_integer() or dtype == nw.Boolean) for dtype in frame.schema.values()
            )
        elif textual:
            raise InputError("A category, an ordinal or a carried column needs a frame. Give the array as one.")
        if frame is not None and (textual or self._levelled or self._carried):
            validate_data(self, X, reset=reset, skip_check_array=True)
            items = np.array(
                [
                    [np.nan if is_missing(item) else item for item in column.to_list()]
                    for column in frame.iter_columns()
                ],
                object,
            )
            table = self._coded(Inference(table_of(frame.to_native())), reset)
            return table, items.T.copy() if self._levelled or self._carried else None
        if isinstance(X, np.ma.MaskedArray):  # validation would drop the mask
            X = np.where(np.ma.getmaskarray(X), np.nan, X.data)
        return validate_data(
            self, X, reset=reset, dtype=[np.float64, np.float32], ensure_all_finite="allow-nan", copy=True
        ), None

    def _learn_levels(self, inference: Inference) -> None:
        declared, names = self._declared(), self._names()
        inferred = {place: inference.kind(place)[0] for place in inference.suspects}
        orders = declared.levels_at(names)
        for place, name in (inferred | declared.kinds_at(names)).items():
            if name == CARRY:
                self._carried.append(place)
            elif KINDS[name].has_levels:
                codes, kind = code_levels(inference, place, KINDS[name](declared=True), orders.get(place, ()))
                counts = np.bincount(codes[~np.isnan(codes)].astype(int), minlength=len(kind.levels))
                is_public = are_public(names[place], counts, kind.is_nominal)
                kind = replace(kind, levels=tuple(compress(kind.levels, is_public)))
                if kind.levels:
                    self._levelled[place] = kind
                else:
                    self._carried.append(place)

    def _coded(self, inference: Inference, reset: bool) -> Floats:
        source = inference.table
        if reset:
            self._learn_levels(inference)
        numeric = [at for at in range(len(source.columns)) if at not in self._levelled and at not in self._carried]
        table = np.full((len(source), len(source.columns)), np.nan)
        table[:, numeric] = parse_numbers(source, numeric)
        for place, kind in self._levelled.items():
            table[:, place] = code_levels(inference, place, kind)[0]
        return table

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags
