import json

import pytest

import rankfill as rf


def test_the_demo_scores_every_method_against_the_truth(run, monkeypatch):
    monkeypatch.setattr("rankfill.cli.demo._SIDE", 100)
    monkeypatch.setattr("rankfill.cli.demo._RANK", 3)
    scores = {words[0]: float(words[1]) for words in map(str.split, run("demo").out.splitlines()[3:7])}
    assert list(scores) == ["constant", "soft-impute", "ipw", "auto"]
    assert max(list(scores.values())[1:]) < 0.9 * scores["constant"]


@pytest.mark.parametrize(
    ("options", "methods", "keywords"),
    [
        ("--holdout 0.3 --seed 2 --log", ["auto"], {"holdout": 0.3, "seed": 2, "log": True}),
        ("--method bayes,spectral --split blocks", ["bayes", "spectral"], {"split": "blocks"}),
    ],
)
def test_evaluate_is_the_function(run, options, methods, keywords):
    expected = rf.evaluate(rf.read("long.csv"), methods, **keywords)
    assert run(f"evaluate long.csv --json {options}").json == json.loads(json.dumps(expected.to_json()))


def test_evaluate_on_a_test_file(run, cells):
    cells.filter(seen=False, new=False)[:, :3].write_csv("test.csv")
    expected = rf.evaluate(rf.read("wide.csv"), test=rf.read("test.csv"))
    assert run("evaluate wide.csv --test test.csv").out == f"{expected!r}\n"


def test_diagnose_is_the_function(run):
    expected = rf.diagnose(rf.read("wide.csv"), log=True, seed=1)
    assert run("diagnose wide.csv --log --seed 1").out == f"{expected!r}\n"
    assert run("diagnose wide.csv --log --seed 1 --json").json == json.loads(json.dumps(expected.to_json()))
