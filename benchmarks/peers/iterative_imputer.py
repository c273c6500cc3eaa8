import warnings

import numpy as np
from sklearn.experimental import enable_iterative_imputer  # noqa: F401
from sklearn.impute import IterativeImputer


def predict(train, wanted):
    table = np.full(train.shape, np.nan)
    table[train.row, train.col] = train.data
    with warnings.catch_warnings(action="ignore"):
        return IterativeImputer(max_iter=20, random_state=0).fit_transform(table)[wanted]
