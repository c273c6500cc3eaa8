"""The schema file, and the options that it holds."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import rankfill as rf
from tests.tables import rmse


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def clinic(seed=0, height=60):
    random = np.random.default_rng(seed)
    glucose = random.normal(120, 25, height).round()
    return pd.DataFrame(
        {
            "id": [f"p{seed}-{at}" for at in range(height)],
            "glucose": np.where(np.arange(height) % 9, glucose, np.nan),
            "insulin": np.where(np.arange(height) % 4, (1.5 * glucose + random.normal(0, 2, height)).round(1), 0),
            "diabetic": (glucose > 130).astype(int),
            "stage": np.array(["low", "middle", "high"])[np.digitize(glucose, [110, 135])],
        }
    )


def test_a_schema_repeats_the_run_and_serves_next_month(run):
    for seed, name in enumerate(["may.csv", "june.csv"]):
        Path(name).write_text("Clinic\n" + clinic(seed).to_csv(index=False, sep=";", decimal=","))
    options = "--missing insulin=0 --kind stage=ordinal:low,middle,high --header-rows 2 --fill insulin"
    run(f"schema may.csv -o table.toml {options}")
    assert run("schema may.csv --schema table.toml").out == Path("table.toml").read_text()
    by_options = run(f"complete june.csv -o - {options} --save model")
    assert run("complete june.csv -o - --schema table.toml").out == by_options.out
    assert by_options.table["insulin"].min() > 50
    assert by_options.table["glucose"].null_count() == 7

    rf.load("model").schema.save("again.toml")
    assert Path("again.toml").read_text() == Path("table.toml").read_text()
    assert run("complete may.csv --model model -o -").table["insulin"].min() > 50  # the model keeps the codes


def test_edits_hold():
    frame = clinic()
    rf.Observations.of(frame).schema.save("table.toml")
    text = Path("table.toml").read_text()
    assert 'diabetic = { role = "value", kind = "rating" }' in text
    text = text.replace(
        'diabetic = { role = "value", kind = "rating"', 'diabetic = { role = "predictor", kind = "category"'
    )
    text = text.replace('glucose = { role = "value", kind = "count"', 'glucose = { kind = "number"')
    text = text.replace('stage = { role = "value"', 'stage = { role = "carried"')
    Path("table.toml").write_text(text.replace('kind = "positive"', 'kind = "positive", missing = 0'))
    data = rf.Observations.of(frame, schema="table.toml")
    assert list(data.schema.kinds.values()) == ["carry", "number", "positive", "category", "carry"]
    assert (data.schema.named("predictor"), np.sum(data.columns == 1)) == (["diabetic"], 45)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("layout = 'wide'\n[columns]\nglucose = { kind = count }", "line 3"),
        ("[columns]\nglucose = { kind = 'cuont' }", "column 'glucose'.*'cuont'.*'count'"),
        ("[columns]\nglucose = { roles = 'value' }", "column 'glucose'.*'roles'"),
        ("[columns]\nglucose = 'count'", "column 'glucose'"),
        ("[columns]\nglucoze = { role = 'value' }", "'glucoze', which matches no column"),
        ("[columns]\ninsulin = { kind = 'count' }", "'insulin' is declared 'count'"),
        ("[columns]\nstage = { levels = ['low', 'high'] }", "'stage' holds 'middle'"),
        ("[columns]\nid = { role = 'label' }\nstage = { role = 'label' }", "'id' and to 'stage'"),
        ("header_rows = 'two'", "header_rows = 'two'"),
        ("order = false\n[columns]\nglucose = { role = 'time' }", "'glucose'.*order"),
    ],
)
def test_a_mistake_is_named(text, message):
    Path("table.toml").write_text(text)
    with pytest.raises(rf.InputError, match=message):
        rf.Observations.of(clinic(), schema="table.toml")


@pytest.mark.parametrize(
    "text",
    [
        "user,item,rating,note\na,x,4,\na,y,,\nb,x,1,hm\n",
        "user,item,timestamp\na,x,964982703\nb,y,964982704\n",
        "4,a,x\n5,a,y\n1,b,x\n",
        "gene,sample,level\na,x,4\na,y,\nb,x,1\nb,y,2\n",
    ],
)
def test_a_long_table_has_a_schema_too(text):
    Path("long.csv").write_text(text)
    first = rf.read("long.csv", **({"row": 3, "column": 2} if text[0] == "4" else {}))
    first.schema.save("table.toml")
    again = rf.read("long.csv", schema="table.toml")
    assert (again.schema, again.schema.dialect, again.values.tolist()) == (
        first.schema,
        first.schema.dialect,
        first.values.tolist(),
    )


def test_a_schema_never_replaces_a_table():
    with pytest.raises(rf.InputError, match="toml"):
        rf.Observations.of(clinic()).schema.save("table.csv")


def test_fill_uses_the_other_columns_and_only_does_not():
    frame = clinic().drop(columns=["stage", "diabetic"]).replace(0, np.nan)
    known = frame["insulin"].isna() & frame["glucose"].notna()
    fit = rf.complete(frame, "bayes", fill="insulin")
    for completed in (fit.filled(), fit.sample(1)[0], fit.fold_in(frame).filled()):
        assert rmse((completed["insulin"] - 1.5 * frame["glucose"])[known]) < 15
        assert completed["glucose"].equals(frame["glucose"])
    assert "'glucose': --fill" in repr(fit)
    coded = frame.fillna({"insulin": 0})
    assert rf.complete(coded, "spectral", missing={"insulin": 0}).fold_in(coded).filled()["insulin"].min() > 0
    assert "fill=" in rf.complete(frame, "spectral", only="insulin").summary["unfilled"]["glucose"]


def test_the_summary_names_every_column_whose_gaps_are_left():
    frame = clinic().assign(empty=np.nan, zip=np.arange(60) * 7 % 60 + 1000.0, seen=pd.date_range("2020", periods=60))
    frame = frame.join(pd.DataFrame({f"remark {at}": [f"r{at}-{row}" for row in range(60)] for at in range(8)}))
    frame.iloc[3, 4:] = None
    fit = rf.complete(frame, "spectral")
    completed, reasons = fit.filled(), fit.summary["unfilled"]
    assert set(reasons) == set(completed.columns[completed.isna().any()]) == set(frame.columns[4:])
    assert all(repr(name) in repr(fit) for name in reasons)
    assert len(set(reasons.values())) == 5
    assert "default method" in reasons["stage"]
