"""A model without its rows, and a pickled Imputer, hold nothing about any one row or unit."""

import io
import pickle
import zipfile

import numpy as np
import pandas as pd
import pytest

import rankfill as rf


@pytest.fixture(scope="module")
def visits():
    random = np.random.default_rng(0)
    level = np.repeat(random.normal(size=20), 6)
    frame = pd.DataFrame(
        {
            "salary": np.exp(10 + level + 0.1 * random.normal(size=120)).round(2),
            "age": np.where(np.arange(120) % 7, 45 + 10 * level, np.nan),
            "who": np.repeat([f"PERSON{number}" for number in range(20)], 6),
            "patient": np.repeat(["PERSON-A", "PERSON-B"], 60),
            "diagnosis": np.where(level > 0, "flu", "cold").astype(object),
        }
    )
    frame.loc[7, "diagnosis"] = "RARE"
    frame["stage"] = pd.Categorical(["RARE", *["I", "II"] * 59, "I"], ["I", "II", "RARE"], ordered=True)
    frame["bonus"] = [123456.78, *[np.nan] * 119]
    return frame


@pytest.fixture(scope="module")
def fit(visits):
    return rf.complete(visits)


def test_a_model_without_rows(visits, fit, tmp_path):
    fit.save(tmp_path / "bare", rows=False)
    raw = (tmp_path / "bare").read_bytes()
    assert b"PERSON" not in raw
    assert b"RARE" not in raw

    archive = zipfile.ZipFile(tmp_path / "bare")
    arrays = [np.load(io.BytesIO(archive.read(name))).ravel() for name in archive.namelist() if name.endswith(".npy")]
    extremes = np.outer([visits["salary"].max(), visits["salary"].min(), 123456.78], [0.5, 1, 1.5, 2]).ravel()
    assert not np.isclose(np.concatenate(arrays)[:, None], extremes, rtol=1e-5).any()

    completed = rf.load(tmp_path / "bare").fold_in(visits[8:].assign(diagnosis=None)).filled()
    assert np.mean(completed["diagnosis"] == visits["diagnosis"][8:]) > 0.85
    assert completed["who"].equals(visits["who"][8:])


def test_levels_cannot_be_left_out_without_the_data(fit, tmp_path):
    fit.save(tmp_path / "whole")
    assert b"PERSON" in (tmp_path / "whole").read_bytes()
    with pytest.raises(rf.InputError, match=r"'who', 'patient', 'diagnosis'.*Fit again"):
        rf.load(tmp_path / "whole").save(tmp_path / "bare", rows=False)


def test_rare_levels_of_row_features(visits, tmp_path):
    fit = rf.complete(visits[["salary", "age"]], "bayes", row_features=visits[["who", "diagnosis"]])
    fit.save(tmp_path / "bare", rows=False)
    raw = (tmp_path / "bare").read_bytes()
    assert (b"PERSON" in raw, b"RARE" in raw, b"flu" in raw) == (False, False, True)


def test_a_pickled_imputer(visits):
    imputer = rf.Imputer().fit(visits)
    raw = pickle.dumps(imputer)
    assert (b"PERSON" in raw, b"RARE" in raw, b"flu" in raw) == (False, False, True)
    assert np.float64(123456.78).tobytes() not in raw
    completed = imputer.transform(visits)
    assert (completed[7, 4], completed[0, 2]) == ("RARE", "PERSON0")
    assert completed[0, 1] == pytest.approx(visits["age"][1], abs=4)
