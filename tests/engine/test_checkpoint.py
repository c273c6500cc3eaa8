import numpy as np
import pandas as pd
import pytest
import scipy.sparse

import rankfill as rf
from rankfill.common.progress import listening
from rankfill.engine import checkpoint
from rankfill.io.archive import read_archive, write_archive


def matrix(height=90, width=70, share=0.4):
    random = np.random.default_rng(0)
    values = random.normal(size=(height, 3)) @ random.normal(size=(3, width)) + 0.3 * random.normal(
        size=(height, width)
    )
    return np.where(random.random(values.shape) < share, values, np.nan)


def stop(path, data, method="bayes", after=3, **options):
    """Press Ctrl-C part of the way through the completion. Returns the sweep that was under way."""
    seen = []

    def listener(stage, done, total):
        if stage == "completion" and done >= after:
            seen.append(done)
            raise KeyboardInterrupt

    with listening(listener), pytest.raises(KeyboardInterrupt):
        rf.complete(data, method, checkpoint=path, **options)
    return seen[0]


@pytest.mark.parametrize(
    ("data", "method", "after"),
    [
        (matrix(), "bayes", 8),
        (matrix(400, 300, 0.5), "bayes", 8),  # single precision
        (matrix(), rf.NuclearNorm(penalty=2.0), 4),
        (matrix().T, rf.NuclearNorm(), 3),
        (matrix(), rf.NuclearNorm(penalty=2.0, weights=rf.LowRankPropensity(penalty=5.0)), 4),
    ],
)
def test_a_resumed_fit_equals_an_uninterrupted_one(tmp_path, data, method, after):
    path, steps = tmp_path / "fit.checkpoint", []
    reached = stop(path, data, method, after)
    with listening(lambda stage, done, total: steps.append((stage, done))):
        resumed = rf.complete(data, method, checkpoint=path)
    whole = rf.complete(data, method)
    assert steps[0] == ("completion", reached)  # neither the mechanism nor the tuning nor a sweep is done again
    np.testing.assert_array_equal(resumed.filled(), whole.filled())
    assert repr(resumed) == repr(whole)
    assert resumed.method == whole.method
    assert not list(tmp_path.iterdir())


def changed(array):
    other = array.copy()
    other[np.nonzero(~np.isnan(array))[0][1000], np.nonzero(~np.isnan(array))[1][1000]] += 0.5
    return other


GAPS = np.argwhere(np.isnan(matrix()))
WEIGHTS = np.where(np.isnan(matrix()), np.nan, 1.0)
CHANGES = {
    "value": ({}, {"data": changed(matrix())}),
    "seed": ({}, {"seed": 1}),
    "setting": ({}, {"method": rf.Bayes(max_rank=5)}),
    "method": ({}, {"method": "soft-impute"}),
    "labels": ({}, {"data": pd.DataFrame(matrix(), index=[f"r{at}" for at in range(90)])}),
    "skip": ({"skip": tuple(GAPS[:5].T)}, {"skip": tuple(GAPS[5:10].T)}),
    "weights": tuple({"method": rf.NuclearNorm(penalty=2.0, weights=each)} for each in (WEIGHTS, changed(WEIGHTS))),
}


@pytest.mark.parametrize("change", CHANGES)
def test_the_checkpoint_of_another_fit_is_refused_and_kept(tmp_path, change):
    path = tmp_path / "fit.checkpoint"
    first, second = ({"data": matrix()} | each for each in CHANGES[change])
    stop(path, **first)
    before = path.read_bytes()
    with pytest.raises(rf.InputError, match="other data"):
        rf.complete(**second, checkpoint=path)
    assert path.read_bytes() == before


@pytest.mark.parametrize("form", [np.array, pd.DataFrame, scipy.sparse.csr_array, np.ma.masked_invalid])
def test_a_fingerprint_sees_every_cell_of_a_table(form):
    prints = [checkpoint.fingerprint(form(each)) for each in (matrix(), matrix(), changed(matrix()))]
    assert prints[0] == prints[1] != prints[2]


@pytest.mark.parametrize("kind", ["text", "empty", "model", "cut", "altered"])
def test_another_file_is_never_overwritten(tmp_path, kind):
    path = tmp_path / "precious"
    if kind == "model":
        rf.complete(matrix(), "spectral").save(path)
    elif kind in ("text", "empty"):
        path.write_text("a,b\n" if kind == "text" else "")
    else:
        stop(path, matrix())
        header, *_ = read_archive(path)
        path.write_bytes(path.read_bytes()[:-100]) if kind == "cut" else write_archive(path, header, {})
    before = path.read_bytes()
    with pytest.raises(rf.InputError, match="damaged"):
        rf.complete(matrix(), "bayes", checkpoint=path)
    assert path.read_bytes() == before


def test_a_file_that_appears_during_the_fit_is_left_alone(tmp_path):
    path = tmp_path / "precious"
    with listening(lambda *_: path.write_text("mine")), pytest.raises(rf.InputError, match="Something else wrote"):
        rf.complete(matrix(), checkpoint=path)
    assert path.read_text() == "mine"
    idle = checkpoint.Checkpoint(tmp_path / "later", "print")
    (tmp_path / "later").write_text("mine")
    idle.discard()
    assert (tmp_path / "later").read_text() == "mine"


@pytest.mark.parametrize("name", ["absent/fit.checkpoint", ".", "x" * 300])
def test_an_unwritable_path_is_refused_before_fitting(tmp_path, name):
    steps = []
    with listening(lambda *step: steps.append(step)), pytest.raises(rf.InputError, match="Cannot write"):
        rf.complete(matrix(), checkpoint=tmp_path / name)
    assert not steps


def test_a_checkpoint_is_not_a_model(tmp_path):
    stop(tmp_path / "fit.checkpoint", matrix())
    with pytest.raises(rf.ModelFileError, match="unfinished"):
        rf.load(tmp_path / "fit.checkpoint")
