"""Completion as a scikit-learn transformer."""

from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, OneToOneFeatureMixin, TransformerMixin
from sklearn.utils.validation import check_is_fitted, validate_data

from rankfill.api import complete
from rankfill.common.arrays import Floats
from rankfill.completion import Completion
from rankfill.data import Labels, Observations
from rankfill.data.forms import ArrayForm
from rankfill.data.selection import is_sparse
from rankfill.errors import InputError
from rankfill.methods.base import Method


class Imputer(OneToOneFeatureMixin, TransformerMixin, BaseEstimator):  # type: ignore[misc]
    """Fill the cells that are NaN, null or masked. The parameters are those of `rankfill.complete`.

    `fit` learns the columns, and keeps nothing about any one training row. `transform` folds each row in from its own
    cells and never refits, so no row's fills depend on the rows that come with it. `summary_` describes the fit.
    """

    def __init__(
        self,
        method: str | Method = "bayes",
        *,
        bounds: Any = None,
        log: bool = False,
        seed: int = 0,
        threads: int | None = None,
    ) -> None:
        self.method = method
        self.bounds = bounds
        self.log = log
        self.seed = seed
        self.threads = threads

    def fit(self, X: Any, y: Any = None) -> Self:
        table = self._validate(X, reset=True)
        names = getattr(self, "feature_names_in_", None)
        columns = Labels.range(table.shape[1]) if names is None else Labels.of(names)
        data = Observations.from_dense(table, Labels.range(len(table)), columns, ArrayForm())
        fit = complete(data, self.method, bounds=self.bounds, log=self.log, seed=self.seed, threads=self.threads)
        self.summary_ = fit.summary
        # The training rows' factors could rebuild their cells. Folding in one empty row leaves only the columns' part.
        self._columns = fit.fold_in(np.full((1, table.shape[1]), np.nan))._model
        return self

    def transform(self, X: Any) -> Floats:
        check_is_fitted(self, "summary_")
        table = self._validate(X, reset=False)
        if (incomplete := np.isnan(table).any(axis=1)).any():
            table[incomplete] = Completion(self._columns, thread_count=self.threads).fold_in(table[incomplete]).filled()
        return table

    def _validate(self, X: Any, *, reset: bool) -> Floats:
        """A copy with NaN where missing."""
        if is_sparse(X):
            raise InputError(
                "A sparse matrix is ambiguous here: to scikit-learn an absent cell is zero, and to rankfill it is "
                "missing. Give a dense array with NaN, or use rankfill.complete."
            )
        if isinstance(X, np.ma.MaskedArray):  # validation would drop the mask
            X = np.where(np.ma.getmaskarray(X), np.nan, X.data)
        table: Floats = validate_data(
            self, X, reset=reset, dtype=[np.float64, np.float32], ensure_all_finite="allow-nan", copy=True
        )
        return table

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags
