"""Files as their owners save them: nothing is misread, and what was given comes back as it was."""

import os
import stat

import numpy as np
import pandas as pd
import polars as pl
import pytest

import rankfill as rf

NUMBERS = np.round(
    20 + np.random.default_rng(0).normal(size=(12, 1)) + np.random.default_rng(1).normal(size=(12, 3)), 2
)


def saved(folder, encoding="utf-8", **columns):
    frame = pd.DataFrame(
        {"site": [f"s{at}" for at in range(12)], **dict(zip("xyz", NUMBERS.T, strict=True)), **columns}
    )
    frame.loc[3, "y"] = np.nan
    frame.to_csv(folder / "in.csv", index=False, encoding=encoding)
    return folder / "in.csv"


def completed(run, path, options=""):
    run(f"complete --method bayes {options} -o", path.with_name("out.csv"), path)
    return pl.read_csv(path.with_name("out.csv"), infer_schema=False)


@pytest.mark.parametrize(
    "texts",
    [
        [str(673265518589308931 + 7 * at) for at in range(12)],
        [f"+4479194437{at:02}" for at in range(12)],
        [None, *(f"0{2139 + at}" for at in range(11))],
        [f'say "{at}", twice\nover' for at in range(12)],
    ],
)
def test_codes_and_text_are_carried_exactly(run, tmp_path, texts):
    out = completed(run, saved(tmp_path, other=texts))
    assert out["other"].to_list() == texts
    assert 15 < float(out["y"][3]) < 25


def test_percentages_are_numbers_in_their_own_form(run, tmp_path):
    out = completed(run, saved(tmp_path, share=[None, *(f"{each}%" for each in NUMBERS[1:, 0])]))
    assert 15 < float(out["share"][0].removesuffix("%")) < 25
    assert out["share"].str.ends_with("%").all()


def test_a_code_for_missing_is_refused_with_a_remedy_that_works(run, tmp_path):
    path = saved(tmp_path, **dict.fromkeys("vw", np.where(np.arange(12) % 4, NUMBERS[:, 0], -200)))
    assert "--missing=-200" in run("complete -o", tmp_path / "out.csv", path, status=2).err
    assert completed(run, path, "--missing=-200")["w"].cast(float).min() > 15


def test_only_names_the_columns_to_fill(run, tmp_path):
    out = completed(run, saved(tmp_path, w=[None, *NUMBERS[1:, 0]]), "--only x --only y*")
    assert (out["w"][0], out["y"].null_count()) == (None, 0)


def test_labels_in_another_encoding_stay_whole(tmp_path):
    towns = "Москва Казань Самара Пермь Омск Тверь Курск Тула Сочи Томск Иркутск Воронеж".split()  # noqa: SIM905
    assert rf.read(saved(tmp_path, "cp1251", site=towns)).row_labels.values.tolist() == towns


def test_outputs_are_no_more_open_than_the_input(run, tmp_path):
    os.chmod(path := saved(tmp_path), 0o600)
    completed(run, path)
    assert stat.S_IMODE((tmp_path / "out.csv").stat().st_mode) == 0o600


@pytest.mark.parametrize("suffix", ["parquet", "xlsx", "dta"])
def test_every_format_gives_the_same_cells(tmp_path, suffix):
    frame, path = pd.read_csv(saved(tmp_path)), tmp_path / f"in.{suffix}"
    if suffix == "dta":
        frame.to_stata(path, write_index=False)
    else:
        getattr(pl.from_pandas(frame), "write_excel" if suffix == "xlsx" else "write_parquet")(path)
    ours, plain = rf.read(path), rf.read(tmp_path / "in.csv")
    assert np.array_equal(ours.to_dense(), plain.to_dense(), equal_nan=True)
    assert ours.row_labels == plain.row_labels


def test_a_reordered_frame_is_matched_by_label(tmp_path):
    frame = pd.read_csv(saved(tmp_path))[["x", "y", "z"]]
    fit = rf.complete(frame, "bayes")
    assert fit.filled(frame.sort_values("x")[["z", "y", "x"]]).loc[3, "y"] == fit.filled().loc[3, "y"]


def test_a_new_column_folds_in():
    random = np.random.default_rng(0)
    whole = random.normal(size=(60, 2)) @ random.normal(size=(2, 30)) + 0.1 * random.normal(size=(60, 30))
    new = np.where(np.arange(60)[:, None] % 2, whole[:, 28:], np.nan)
    assert np.std(rf.complete(whole[:, :28], "bayes").fold_in(new, side="columns").filled() - whole[:, 28:]) < 0.2
