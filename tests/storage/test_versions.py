"""Files of every format version open, and the format does not follow the classes."""

import copy
import json
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import rankfill as rf
from rankfill.completion.completion import state_of
from rankfill.completion.state import FitState
from rankfill.io.archive import VERSION, read_archive, write_archive
from rankfill.storage import bindings
from rankfill.storage.records import schema_of
from tests.storage import specimens
from tests.tables import grid, low_rank

FIXTURES = Path(__file__).parents[1] / "fixtures"
FILES = sorted(FIXTURES.glob("version-*/*.rankfill"))
pytestmark = pytest.mark.filterwarnings("ignore::rankfill.UnseenWarning")


@pytest.mark.parametrize("path", FILES, ids=lambda path: f"{path.parent.name}/{path.stem}")
def test_a_file_gives_the_answers_it_gave_and_saves_again(path, tmp_path):
    kept = json.loads(path.with_name("answers.json").read_text())[path.stem]
    rf.load(path).save(tmp_path / "again")
    for fit in (rf.load(path), rf.load(tmp_path / "again")):
        found, expected = specimens.answers(path.stem, fit), dict(kept)
        assert found.keys() == expected.keys()
        for key in expected:
            if key == "folded interval" and path.parent.name == "version-1" and "limit" in path.stem:
                # Version 1 took a new row's observed cells for undetected ones too.
                gaps = np.tile(~(specimens.table(3, ["new 0", "new 1", "new 2"]).loc["new 1"] > 7.5), 2)
                found[key], expected[key] = (np.array(each[key])[gaps] for each in (found, expected))
            np.testing.assert_allclose(
                found[key], expected[key], rtol=3e-3 if "auto" in path.stem else 1e-4, atol=1e-9, err_msg=key
            )


@pytest.mark.parametrize("name", ["bayes", "below-limit", "ipw", "spectral"])
def test_files_without_labels_give_the_answers_they_gave(name):
    folder = FIXTURES / "version-1" / "first"
    fit = rf.load(folder / f"{name}.rankfill")
    folded = fit.fold_in(np.where(np.arange(6) % 2, np.nan, np.linspace(2, 4, 6))[None])
    found = grid(fit, (12, 6)), fit.interval(0, np.arange(6)), folded.filled(), folded.interval(0, 1)
    found = np.concatenate([np.ravel(each) for each in (*found, fit.propensity.predict(1, 2))])
    np.testing.assert_allclose(found, json.loads((folder / "answers.json").read_text())[name], rtol=1e-4)


@dataclass(frozen=True)
class RenamedTuning:
    setting: str
    measure: str
    tried: np.ndarray  # stored as "settings"
    measures: np.ndarray
    chosen: float
    scratch: int = 7  # not stored


def test_renaming_or_adding_an_internal_field_cannot_change_the_format(tmp_path, monkeypatch):
    fit = rf.complete(low_rank()[0], "bayes")
    fit.save(tmp_path / "before")
    scorer = state_of(fit).model.scorer
    renamed = rf.Completion(
        FitState(
            replace(state_of(fit).model, scorer=replace(scorer, tuning=RenamedTuning(*vars(scorer.tuning).values())))
        )
    )

    monkeypatch.setitem(bindings.BINDINGS, "tuning", bindings.Binding(RenamedTuning))
    with pytest.raises(AttributeError, match="settings"):
        renamed.save(tmp_path / "after")
    assert not (tmp_path / "after").exists()

    monkeypatch.setitem(bindings.BINDINGS, "tuning", bindings.Binding(RenamedTuning, {"settings": "tried"}))
    renamed.save(tmp_path / "after")
    assert (tmp_path / "after").read_bytes() == (tmp_path / "before").read_bytes()
    assert len(rf.load(FIXTURES / "version-1" / "bayes.rankfill").tuning.tried) > 5


def test_every_record_of_the_newest_version_is_bound():
    assert set(bindings.BINDINGS) == set(schema_of(VERSION)) - {"file", "scorer", "tabulated", "ordered"}


def test_a_model_without_rows_holds_nothing_of_them_and_folds_in_as_before(tmp_path):
    for height in (60, 600):
        data = pd.DataFrame(low_rank((height, 6))[0], [f"person {at}" for at in range(height)])
        data.iloc[7, 2] = 4321
        fit = rf.complete(data)
        assert "person 7" in repr(fit)
        fit.save(tmp_path / "model", rows=False)
        arrays = read_archive(tmp_path / "model")[1].values()
        assert b"person" not in (tmp_path / "model").read_bytes()
        assert not any({height, height + 1} & set(array.shape) for array in arrays)
        assert not np.isin(np.concatenate([array.ravel() for array in arrays]), data).any()
        folded, expected = (each.fold_in(data[:5]) for each in (rf.load(tmp_path / "model"), fit))
        pd.testing.assert_frame_equal(folded.filled(), expected.filled())
        np.testing.assert_allclose(folded.interval("person 1", range(6)), expected.interval("person 1", range(6)))


def leaves(node, path=()):
    if isinstance(node, dict | list):
        for key in node if isinstance(node, dict) else range(len(node)):
            yield (*path, key)
            yield from leaves(node[key], (*path, key))


@settings(max_examples=60)
@given(st.sampled_from(FILES), st.booleans(), st.integers(0, 10**6))
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_an_altered_model_file_is_refused_or_answers(tmp_path_factory, source, in_header, seed):
    random, path = np.random.default_rng(seed), tmp_path_factory.getbasetemp() / "altered"
    header, arrays, version = copy.deepcopy(read_archive(source))
    if in_header:
        places = list(leaves(header))
        *parents, key = places[random.integers(len(places))]
        node = header
        for parent in parents:
            node = node[parent]
        node[key] = [None, -1, 0, 10**9, "text", [], {}, {"float": "nan"}][random.integers(8)]
    else:
        key = random.choice(sorted(arrays))
        old = np.clip(arrays[key].astype(float), -(10**6), 10**6).astype(arrays[key].dtype)
        changes = old[:-1], old[..., 1:], old[None], old.astype(int), 0 - 1 * old, 0 * old, old + 99, old * np.nan
        arrays[key] = changes[random.integers(8)]
    write_archive(path, header, arrays, version)
    try:
        fit = rf.load(path)
        assert repr(fit).startswith("Completion")
        assert all(np.isfinite(each).all() for each in specimens.answers(source.stem, fit).values())
    except rf.InputError:
        pass
