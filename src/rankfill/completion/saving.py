"""Models to and from files. docs/model-file.md gives the format."""

from dataclasses import replace

import numpy as np

import rankfill.methods.presets  # noqa: F401  (registers every method's estimate)
from rankfill.calibration import Calibration
from rankfill.common.arrays import Array
from rankfill.common.records import flatten, require, restore
from rankfill.errors import ModelFileError
from rankfill.io import read_archive, write_archive
from rankfill.io.table import Source
from rankfill.model import Model
from rankfill.propensity import FactoredPropensity


def save_model(path: Source, model: Model, calibration: Calibration | None) -> None:
    if not isinstance(model.propensity, FactoredPropensity):  # the user's own table could give the mask away
        model = replace(model, propensity=None)
    arrays: dict[str, Array] = {}
    header = {"model": flatten(model, arrays, "model"), "calibration": flatten(calibration, arrays, "calibration")}
    write_archive(path, header, arrays)


def load_model(path: Source) -> tuple[Model, Calibration | None]:
    header, arrays = read_archive(path)
    if "checkpoint" in header:
        raise ModelFileError(f"{path} is the checkpoint of an unfinished fit. Run that fit again to resume it.")
    try:
        model, calibration = restore(header["model"], arrays), restore(header["calibration"], arrays)
        require(isinstance(model, Model) and isinstance(calibration, Calibration | None))
        require(all(np.isfinite(array).all() or name.startswith("model.bounds") for name, array in arrays.items()))
        model.check()
        corner = np.array([0, -1])
        require(np.isfinite(model.predict(corner, corner)).all())
        if calibration is not None:
            calibration.check(model)
    except (ArithmeticError, AssertionError, AttributeError, LookupError, TypeError, ValueError) as error:
        raise ModelFileError(f"{path} is damaged: its parts do not fit together. Save the model again.") from error
    return model, calibration
