"""Series, panels and treatment effects.

    python -m benchmarks.ordered series|panels|coverage|peers|growth

`peers` needs diff-diff, whose synthetic difference in differences gets the same placebo blocks. Without
RANKFILL_DATA, the series and panels are those that statsmodels ships.
"""

import resource
import sys
import time
import warnings

import numpy as np
import pandas as pd
from statsmodels.datasets import co2, fertility

import rankfill as rf
from benchmarks.tasks import DATA


def timed(function, *arguments, **keywords):
    start = time.perf_counter()
    return function(*arguments, **keywords), time.perf_counter() - start


def root_mean_square(errors):
    return np.sqrt(np.nanmean(np.square(errors)))


def errors_at(truth, hidden, **options):
    """With the share of them that 90% intervals cover."""
    fit, (rows, columns) = (
        rf.complete(truth.mask(hidden), **options),
        np.nonzero(hidden := hidden & truth.notna().to_numpy()),
    )
    low, high = fit.interval(truth.index[rows], truth.columns[columns])
    values = truth.to_numpy()[hidden]
    return (fit.filled() - truth).where(hidden), np.mean((low <= values) & (values <= high))


def real_series():
    if not DATA:
        return [("CO₂", co2.load_pandas().data, {})]
    hourly = pd.read_csv(DATA / "series" / "ETTh1.csv", index_col=0, parse_dates=True)[-6000:]
    parking = pd.read_csv(DATA / "series" / "birmingham_parking.csv").iloc[:, 2:]
    return [("ETTh1", hourly, {}), ("Birmingham", parking, {"order": "rows"})]


def series():
    for name, frame, options in real_series():
        for gaps in ("points", "outages"):
            random = np.random.default_rng(0)
            hidden = random.random(frame.shape) < 0.3 if gaps == "points" else np.zeros(frame.shape, bool)
            while hidden.mean() < 0.2:
                for _ in range(20):
                    start, column = random.integers(len(frame)), random.integers(frame.shape[1])
                    hidden[start : start + random.integers(6, 49), column] = True
            (errors, covered), seconds = timed(errors_at, frame, hidden, **options)
            straight = (frame.mask(hidden).interpolate(limit_direction="both") - frame).where(hidden)
            ours, simple = (root_mean_square(each / frame.std(ddof=0)) for each in (errors, straight))
            print(
                f"{name}, {gaps}: {ours:.4f}; interpolation {simple:.3f}; covered {covered:.0%}; {seconds:.1f} s",
                flush=True,
            )


def fertility_rates():
    births = fertility.load_pandas().data.set_index("Country Name").iloc[:, 3:]
    return births.dropna(how="all").dropna(how="all", axis=1).astype(float)


def real_panels():
    if not DATA:
        return {"fertility": fertility_rates().dropna()}
    cps, penn = (pd.read_csv(DATA / "panels" / f"{name}.csv") for name in ("cps", "penn"))
    sales = pd.read_csv(DATA / "prop99" / "california_prop99.csv", sep=";")
    return {
        "cps, log_wage": cps.pivot(index="state", columns="year", values="log_wage"),
        "cps, urate": cps.pivot(index="state", columns="year", values="urate"),
        "penn": penn.pivot(index="country", columns="year", values="log_gdp"),
        "prop99": sales.pivot(index="State", columns="Year", values="PacksPerCapita").drop("California"),
    }


def block(panel, draw):
    hidden, units = np.zeros(panel.shape, bool), np.random.default_rng(draw).choice(len(panel), len(panel) // 10, False)
    hidden[units, -min(10, panel.shape[1] // 4) :] = True
    return hidden


def panels():
    for name, panel in real_panels().items():
        errors, covered = zip(*(errors_at(panel, block(panel, draw)) for draw in range(30)), strict=True)
        effects, cells = root_mean_square(np.nanmean(errors, axis=(1, 2))), root_mean_square(errors)
        print(f"{name}: effect {effects:.4g}, cells {cells:.4g}, covered {np.mean(covered):.0%}", flush=True)
    births = fertility_rates()
    for name, order in (("with its years", None), ("in no order", False)):
        found = []
        for draw in range(3):
            hidden = np.zeros(births.shape, bool)
            hidden[np.random.default_rng(draw).choice(len(births), 40, replace=False), :20] = True
            errors, covered = errors_at(births, hidden, order=order)
            found.append((root_mean_square(errors), covered))
        print("fertility's late starters {}: {:.3f}, covered {:.0%}".format(name, *np.mean(found, axis=0)), flush=True)
    if not DATA:
        return
    world, names = pd.read_csv(DATA / "panels" / "gapminder.csv"), ["lifeExp", "pop", "gdpPercap"]
    given = world.assign(**world[names].mask(np.random.default_rng(0).random((len(world), 3)) < 0.15))
    straight = given.groupby("country")[names].transform(lambda each: each.interpolate(limit_direction="both"))
    for name, filled in (("rankfill", rf.complete(given).filled()), ("interpolation", straight)):
        errors = (filled[names] / world[names] - 1).abs().where(given[names].isna())
        print(f"gapminder's median relative errors, {name}:", errors.median().round(4).to_dict())
    panel = real_panels()["penn"]
    panel = panel.iloc[:, np.random.default_rng(0).permutation(panel.shape[1])].set_axis(panel.columns, axis=1)
    errors = [[errors_at(panel, block(panel, draw), order=order)[0] for draw in range(5)] for order in (None, False)]
    print(f"periods shuffled: {root_mean_square(errors[0]) / root_mean_square(errors[1]):.3f} times the error")


def coverage(draws="200"):
    for name in ("cps, log_wage", "penn") if DATA else real_panels():
        panel, blocks = (panel := real_panels()[name]), (block(panel, draw) for draw in range(int(draws)))
        ends = np.array([rf.effect(panel + 0.1 * treated, treated).interval for treated in blocks])
        print(f"{name}: {np.mean((ends[:, 0] < 0.1) & (ends[:, 1] > 0.1)):.1%} of {draws}", flush=True)


def synthetic(panel, treated, placebos):
    from diff_diff import SyntheticDiD

    lines = pd.DataFrame({"value": panel.stack()}).rename_axis(["unit", "time"]).reset_index()
    lines["treated"] = np.repeat(treated.any(axis=1), panel.shape[1]).astype(int)
    with warnings.catch_warnings(action="ignore"):
        return SyntheticDiD(n_bootstrap=placebos, seed=0).fit(
            lines, "value", "treated", "unit", "time", list(panel.columns[treated.any(axis=0)])
        )


def peers():
    for name, panel in real_panels().items():
        effects = [synthetic(panel, block(panel, draw), 2).att for draw in range(30)]
        print(f"{name}: diff-diff's effect errs by {root_mean_square(effects):.4g}", flush=True)
    treated = block(panel := real_panels()[name := "penn" if DATA else "fertility"], 0)
    rf.effect(panel, treated)  # compiles, if need be
    ours, theirs = timed(rf.effect, panel, treated, placebos=100), timed(synthetic, panel, treated, 100)
    print(f"100 placebos on {name}: {ours[1]:.2f} s; diff-diff {theirs[1]:.2f} s")


def growth(layout="series", units="50", periods="10000"):
    """One size a process, since its peak memory never falls. The layout is "series", "stacked" or "groups"."""
    random, shape = np.random.default_rng(0), (int(periods), int(units))

    def waves():
        whole = np.sin(np.arange(shape[0])[:, None] * 2 * np.pi / 24 + random.random(shape[1]))
        whole += 0.02 * random.normal(size=shape).cumsum(axis=0) + 0.1 * random.normal(size=shape)
        return pd.DataFrame(whole, pd.date_range("2020", periods=shape[0], freq="h", name="time"))

    whole = waves()
    if layout != "series":
        whole = pd.DataFrame({"a": whole.unstack(), "b": 100 * waves().unstack()}).rename_axis(["id", "time"])
        whole = whole.droplevel("time") if layout == "groups" else whole.rename_axis(columns="indicator").stack()
    given = whole.mask(random.random(whole.shape) < 0.2)
    rf.complete(given[:2000])  # loads the kernels
    filled, seconds = timed(lambda: rf.complete(given).filled())
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
    error = root_mean_square((filled.to_numpy() - whole.to_numpy())[given.isna().to_numpy()])
    print(f"{layout}, {units} units by {periods} periods: {seconds:.1f} s, {peak:.2f} GiB, RMSE {error:.3f}")


if __name__ == "__main__":
    {each.__name__: each for each in (series, panels, coverage, peers, growth)}[sys.argv[1]](*sys.argv[2:])
