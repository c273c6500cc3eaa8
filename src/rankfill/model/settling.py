"""A fitted or folded model, with the constants that its cells show."""

from dataclasses import replace

import numpy as np

from rankfill.data.matrix import Matrix
from rankfill.model.constants import Constants, find_constants, with_shared_fills
from rankfill.model.model import Model


def with_constants(model: Model, data: Matrix, earlier: tuple[Constants, ...] | None = None) -> Model:
    """`data` has the model's own rows and columns."""
    model = replace(model, constants=())
    if data.schema.regime.is_sparse:
        return model
    found = []
    for constants in find_constants(data, earlier):
        if not constants.step:
            columns = np.flatnonzero(constants.column_classes >= 0)
            fills = model.predict(np.arange(data.shape[0])[:, None], columns)
            constants = with_shared_fills(constants, data, fills, model.encoding.has_levels[columns])
            model = model if earlier is not None else _with_fewer_errors(model, constants, data)
        found.append(constants)
    return replace(model, constants=tuple(found))


def _with_fewer_errors(model: Model, constants: Constants, data: Matrix) -> Model:
    """Validation judged the scorer alone, and a gap that a constant settles has no error."""
    if model.calibration is None:
        return model
    errors = model.calibration.errors.copy()
    for column in np.flatnonzero(constants.column_classes >= 0):
        gaps = np.setdiff1d(np.arange(data.shape[0]), data.rows[data.columns == column])
        open_share = np.mean(~constants.at(gaps, np.full(len(gaps), column))[2]) if len(gaps) else 0.0
        errors[model.columns.slots[column], 1] *= open_share if model.encoding.has_levels[column] else open_share**0.5
    return replace(model, calibration=replace(model.calibration, errors=errors))
