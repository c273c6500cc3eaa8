"""The fits kept as fixtures of each format version, and the questions whose answers are kept beside them.

A release that brings a new version runs `python -m tests.storage.specimens tests/fixtures/version-N` once.
"""

import json
import sys
import warnings
from pathlib import Path

import numpy as np
import pandas as pd

import rankfill as rf

ROWS, COLUMNS = [f"r{at}" for at in range(24)], [f"c{at}" for at in range(7)]
METHODS = ["bayes", "ipw", "soft-impute", "max-norm", "weighted-trace", "spectral"]


def table(seed=0, rows=ROWS):
    random = np.random.default_rng(seed)
    factors = np.random.default_rng(9).normal(size=(2, len(COLUMNS)))
    whole = 9 + random.normal(size=(len(rows), 2)) @ factors + 0.3 * random.normal(size=(len(rows), len(COLUMNS)))
    return pd.DataFrame(np.where(random.random(whole.shape) < 0.75, whole, np.nan), rows, COLUMNS)


def series():
    random = np.random.default_rng(4)
    whole = 9 + 0.3 * random.normal(size=(80, len(COLUMNS))).cumsum(axis=0)
    return pd.DataFrame(
        np.where(random.random(whole.shape) < 0.8, whole, np.nan), [f"r{at}" for at in range(80)], COLUMNS
    )


def curves():
    whole = 9 + np.sin(np.random.default_rng(5).uniform(-3, 3, (80, 1)) * np.linspace(0.5, 2, len(COLUMNS)))
    return pd.DataFrame(whole, series().index, COLUMNS).where(series().notna())


def shapes():
    """A table that suits each of the default's other candidates, by the name of the candidate."""
    random, rows = np.random.default_rng(6), series().index
    noise, seen = random.normal(size=(80, len(COLUMNS))), series().notna()
    effects, walks = random.normal(size=(80, 1)), noise.cumsum(axis=1)
    weak = effects * np.linspace(-0.6, 0.6, len(COLUMNS))
    tables = {
        "column mean": (9 + noise + np.arange(len(COLUMNS)), {}),
        "trees": (9 + np.column_stack([noise[:, :3], 3 * (noise[:, :3] > 0) + 0.1 * noise[:, 3:6], effects]), {}),
        "shrunk low rank": (9 + weak + noise, {}),
        "low rank, Box-Cox": (9 * np.exp(2 * weak + effects + 0.1 * noise) / 4, {}),
        "panel, stationary": (9 + effects + walks, {"order": "columns"}),
        "panel, Box-Cox": (9 * np.exp(0.6 * effects + 0.15 * walks), {"order": "columns"}),
        "series, Box-Cox": (9 * np.exp(0.15 * noise.cumsum(axis=0)), {"order": "rows"}),
        "structural": (9 + np.sin(np.arange(80)[:, None] / 2 + noise[0]) + 0.2 * noise, {"order": "rows"}),
    }
    return {name: (pd.DataFrame(whole, rows, COLUMNS).where(seen), said) for name, (whole, said) in tables.items()}


def with_levels(data):
    """The first column becomes a category that the second tells of."""
    levels = pd.cut(data["c1"].fillna(9), [-np.inf, 8.5, 9.5, np.inf], labels=["low", "mid", "high"])
    return data.assign(c0=levels.astype(object).where(data["c0"].notna()))


def with_kinds(data):
    """The first column becomes an ordinal, and the last an angle."""
    ordinal = pd.Categorical(with_levels(data)["c0"], ["low", "mid", "high"], ordered=True)
    return data.assign(c0=ordinal, c6=20 * (data["c6"] - 9) % 360)


def with_sites(data):
    """The first column becomes a category of 110 levels, which tells of the second."""
    sites = pd.Series(np.arange(len(data)) % 110, data.index)
    return data.assign(c0=("s" + sites.astype(str)).where(data["c0"].notna()), c1=data["c1"] + sites % 7)


def with_units(data):
    """The first column names units of four rows, and the last is constant within them."""
    units = pd.Series(np.arange(len(data)) // 4, data.index)
    effects = 3 * np.sin(units)
    return data.assign(c0="u" + units.astype(str), c1=data["c1"] + effects, c6=effects.where(data["c6"].notna()))


def stacked(data):
    """Each column becomes an indicator, and the rows three countries' years."""
    keys = {"country": [f"k{at % 3}" for at in range(len(data))], "year": 2000 + np.arange(len(data)) // 3}
    return data.assign(**keys).melt(list(keys), var_name="indicator")


def clicks(data):
    pairs = (data > 9).stack().rename_axis(["row", "column"])
    return rf.Observations.from_long(pairs[pairs].index.to_frame(index=False), row="row", column="column")


def features(labels):
    places = np.arange(len(labels))
    return pd.DataFrame({"size": np.sin(places), "colour": np.array(["red", "blue", "green"])[places % 3]}, labels)


def fits():
    data, both = table(), {"row_features": features([*ROWS, "extra"]), "column_features": features(COLUMNS)}
    for name in METHODS:
        yield name, rf.complete(data, name)
        yield f"{name}-calibrated", rf.complete(data, name).calibrate()
        yield f"{name}-log-calibrated", rf.complete(data, name, log=True).calibrate()
    yield "bayes-features", rf.complete(data, "bayes", **both)
    yield "bayes-features-log-calibrated", rf.complete(data, "bayes", log=True, **both).calibrate()
    yield "bayes-scales-bounds", rf.complete(data, rf.Bayes(column_scales=True), bounds={"c1": (2, 14)}).calibrate()
    yield "bayes-ratings", rf.complete(data.round().clip(7, 11), "bayes").calibrate()
    yield "bayes-empty-lines", rf.complete(data.reindex([*ROWS, "no"], columns=COLUMNS), "bayes").calibrate()
    yield "bayes-reference", rf.complete(data, "bayes", reference=table(1).iloc[:8].reindex(ROWS) - 1).calibrate()
    yield "ipw-reference", rf.complete(data, "ipw", reference=table(1).iloc[:8].reindex(ROWS) - 1)
    given = rf.GivenPropensity(np.linspace(0.4, 0.9, data.size).reshape(data.shape))
    yield "given-propensity", rf.complete(data, rf.NuclearNorm(weights=given)).calibrate()
    yield "row-column-propensity", rf.complete(data, rf.NuclearNorm(weights=rf.RowColumnPropensity(), center=False))
    low, tall = (
        data.where(data > 7.5),
        table(rows=[f"r{at}" for at in range(120)]) / 4 + np.linspace(5, 12, 120)[:, None],
    )
    for log in (False, True):
        suffix = "-log" * log
        yield f"below-limit{suffix}", rf.complete(low, rf.Bayes(below_limit=True), log=log)
        yield f"limits{suffix}", rf.complete(low, rf.Bayes(limits=7.5), log=log)
    yield "below-limit-features", rf.complete(low, rf.Bayes(below_limit=True), **both)
    yield "auto", rf.complete(data)
    (recommending := rf.complete(data)).recommend()
    yield "auto-censored", rf.complete(data.astype(object).mask(data < 7.5, "<7.5").mask(data > 11, ">11"))
    yield "below-limit-tails", rf.complete(tall.where(tall > 7.5), rf.Bayes(below_limit=True))
    yield "auto-features-log", rf.complete(data, log=True, **both)
    yield "auto-panel", rf.complete(data.cumsum(axis=1), order="columns")
    yield "auto-series", rf.complete(series(), order="rows")
    yield "auto-curves", rf.complete(curves())
    yield "auto-recommending", recommending
    yield (
        "bayes-kernel",
        rf.complete(data, "bayes", column_features=np.random.default_rng(0).random((len(COLUMNS), 310)) < 0.1),
    )
    yield "folded", rf.complete(data, "bayes").calibrate().fold_in(table(2))
    for name, (shaped, said) in shapes().items():
        tries = (rf.complete(shaped, seed=seed, **said) for seed in range(30))
        fit = next(each for each in tries if f"weight: {name}" in each.check)
        yield "auto-" + "-".join(name.lower().replace(",", "").split()), fit
    yield "auto-categories", rf.complete(with_levels(table(rows=series().index)))
    yield "auto-coded", rf.complete(with_sites(table(rows=[f"r{at}" for at in range(330)])))
    yield "auto-clicks", rf.complete(clicks(data))
    yield "bayes-censored", rf.complete(data.astype(object).mask(data < 7.5, "<7.5"), "bayes").calibrate()
    yield "auto-no-rows", rf.complete(curves())
    yield "auto-panel-no-rows", rf.complete(data.cumsum(axis=1), order="columns")
    yield "bayes-no-rows", rf.complete(data, "bayes").calibrate()
    yield "spectral-rank-2", rf.complete(data, rf.Spectral(rank=2))
    yield "auto-no-mechanism", rf.complete(data, rf.Auto(mechanism=False))
    yield "auto-kinds", rf.complete(with_kinds(table(rows=series().index)), kinds={"c6": "angle"})
    yield "auto-series-across", rf.complete(series().T.set_axis(ROWS[:7]).clip(8), order="columns")
    yield "auto-units", rf.complete(with_units(table(rows=series().index)))
    yield "auto-stacked", rf.complete(stacked(data))


def answers(name, fit):
    """Predictions, intervals, deviations and propensities, for the fitted rows and for new ones."""
    new = table(3, ["new 0", "new 1", "new 2"])
    new = new.round().clip(7, 11) if "ratings" in name else new.where(new > 7.5) if "limit" in name else new
    if "clicks" in name:
        return _rounded(_choices(fit, new))
    if "categories" in name or "kinds" in name:
        return _rounded(_probabilities(fit, with_kinds(new) if "kinds" in name else with_levels(new)))
    if "coded" in name:
        filled = fit.fold_in(with_sites(new)).filled()
        return _rounded({"folded": filled[COLUMNS[1:]].to_numpy(), "sites": filled["c0"].str[1:].astype(int)})
    if "units" in name:
        return _rounded({"folded": fit.fold_in(with_units(new)).filled()[COLUMNS[1:]].to_numpy()})
    if "stacked" in name:
        folded = fit.fold_in(stacked(table(3))).filled()["value"]
        return _rounded({"interval": fit.interval(np.arange(0, 160, 9), "value"), "folded": folded})
    if "across" in name:
        return _rounded({"predict": fit.predict("r1", series().index), "interval": fit.interval("r1", series().index)})
    if "no-rows" in name:
        folded = fit.fold_in(new)
        return _rounded({"folded": folded.filled().to_numpy(), "folded interval": folded.interval("new 1", COLUMNS)})
    folded = fit.fold_in(new, row_features=features(new.index) if "features" in name else None)
    found = {"folded": folded.filled().to_numpy()}
    rows = np.array(ROWS[:8], dtype=object)[:, None]
    found["predict"] = fit.predict(rows, COLUMNS)
    if fit.summary["calibrated"] or fit.summary["below_limit"]:
        found["interval"] = fit.interval(rows, COLUMNS)
        found["folded interval"] = folded.interval("new 1", COLUMNS, 0.8)
    if name.startswith("bayes"):
        found["deviation"] = fit.deviation(rows, COLUMNS)
    if fit.summary["below_limit"]:
        found["detection"] = fit.detection("r1", COLUMNS, 7.4)
    if "recommending" in name:
        found["recommend"] = folded.recommend(2)["score"]
    if fit.summary["mechanism"]:
        found["propensity"] = fit.propensity.predict("r1", COLUMNS)
    return _rounded(found)


def _choices(fit, new):
    lists = fit.fold_in(clicks(new)).recommend(2)
    return {"recommend": lists["score"], "propensity": fit.propensity.predict("r1", COLUMNS)}


def _probabilities(fit, new):
    folded = fit.fold_in(new)
    return {
        "probabilities": np.array(fit.probabilities("c0", ROWS)[["high", "low", "mid"]]),
        "folded probabilities": np.array(folded.probabilities("c0")[["high", "low", "mid"]]),
        "interval": fit.interval("r1", COLUMNS[1:]),
        "folded": folded.filled()[COLUMNS[1:]].to_numpy(),
    }


def _rounded(found):
    return {key: [float(f"{each:.7g}") for each in np.ravel(value)] for key, value in found.items()}


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    kept = json.loads((folder / "answers.json").read_text()) if (folder / "answers.json").exists() else {}
    warnings.simplefilter("ignore", rf.UnseenWarning)
    for name, fit in fits():
        if name in kept:  # a fixture is never made again
            continue
        fit.save(folder / f"{name}.rankfill", rows="no-rows" not in name)
        kept[name] = answers(name, rf.load(folder / f"{name}.rankfill"))
    (folder / "answers.json").write_text(json.dumps(kept))
