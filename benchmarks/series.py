"""Single time series, beside statsmodels' Kalman smoother and its STL decomposition.

    python -m benchmarks.series [--alone] [NAME ...]

Each series loses a fifth of its values, as points or as outages of half its longest season. The width is that of the
90% intervals, over the least multiple of them that would have covered 90%. Without RANKFILL_DATA, the series are those
that statsmodels ships.
"""

import argparse
import time
import warnings

import numpy as np
import pandas as pd
from statsmodels import datasets
from statsmodels.tsa.seasonal import STL
from statsmodels.tsa.statespace.structural import UnobservedComponents

import rankfill as rf
from benchmarks.tasks import DATA

SEEDS = 8
FILES = {"carsales": ("MS", 12), "champagne": ("MS", 12), "mintemp": ("D", 365), "seaice": ("D", 365)}
LONGEST = 4000  # periods


def dated(values, start, frequency):
    return pd.Series(np.asarray(values, float), pd.date_range(start, periods=len(values), freq=frequency))


def all_series():
    """By name, each series and the length of its season, or 0 for none."""
    weekly = datasets.co2.load_pandas().data["co2"]
    macro = datasets.macrodata.load_pandas().data
    found = {
        "co2-monthly": (weekly.resample("MS").mean(), 12),
        "co2-weekly": (weekly, 52),
        "elnino": (dated(datasets.elnino.load_pandas().data.iloc[:, 1:].to_numpy().ravel(), "1950", "MS"), 12),
        "sunspots": (dated(datasets.sunspots.load_pandas().data["SUNACTIVITY"], "1700", "YS"), 11),
        "nile": (dated(datasets.nile.load_pandas().data["volume"], "1871", "YS"), 0),
        "gdp": (dated(macro["realgdp"], "1959", "QS"), 0),
        "unemployment": (dated(macro["unemp"], "1959", "QS"), 0),
    }
    for name, (frequency, season) in FILES.items() if DATA else ():
        series = pd.read_csv(DATA / "series" / f"{name}.csv", index_col=0, parse_dates=True).iloc[:, 0]
        found[name] = series.astype(float).asfreq(frequency)[-LONGEST:], season
    return found


def hide(series, season, gaps, seed):
    random = np.random.default_rng(seed)
    if gaps == "points":
        return (random.random(len(series)) < 0.2) & series.notna()
    length = np.clip(season // 2, 6, 30)
    hidden = np.zeros(len(series), bool)
    while hidden.mean() < 0.2:
        start = random.integers(1, len(series) - length)
        hidden[start : start + length] = True
    return hidden & series.notna()


def kalman(given, season):
    """A local linear trend, Fourier seasons and autoregressive noise."""
    seasonal = [{"period": season, "harmonics": min(season // 2, 6)}] if season else None
    model = UnobservedComponents(given.to_numpy(), "local linear trend", freq_seasonal=seasonal, autoregressive=1)
    return pd.Series(model.fit(disp=False).smoother_results.smoothed_forecasts[0], given.index)


def stl(given, season):
    """Linear interpolation of the seasonally adjusted series, as in R's `na_seadec`."""
    filled = given.interpolate(limit_direction="both")
    for _ in range(5 if season else 0):
        seasonal = STL(filled.to_numpy(), season, seasonal=13).fit().seasonal
        filled = (given - seasonal).interpolate(limit_direction="both") + seasonal
    return filled


def figures(series, season, gaps, peers):
    """Errors and seconds by method, and rankfill's errors as multiples of its intervals' half-widths."""
    errors, seconds, multiples = {}, {}, []
    for seed in range(SEEDS):
        hidden = hide(series, season, gaps, seed)
        given = series.mask(hidden)
        for name, method in {"rankfill": None, **peers}.items():
            start = time.process_time()
            filled = method(given, season) if method else (fit := rf.complete(given.to_frame("y"))).filled()["y"]
            seconds[name] = seconds.get(name, 0) + time.process_time() - start
            errors.setdefault(name, []).extend((filled - series)[hidden])
        low, high = fit.interval(series.index[hidden], "y", 0.9)
        multiples.extend(np.abs(2 * series[hidden] - low - high) / np.maximum(high - low, 1e-12))
    return {name: np.sqrt(np.mean(np.square(each))) for name, each in errors.items()}, seconds, np.array(multiples)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--alone", action="store_true", help="leave the peers out")
    parser.add_argument("names", nargs="*")
    options = parser.parse_args()
    peers = {} if options.alone else {"Kalman": kalman, "STL": stl}
    warnings.simplefilter("ignore")
    every = all_series()
    figures(*every["nile"], "points", {})  # compiles, if need be

    ratios, seconds = [], []
    for name in options.names or every:
        for gaps in ("points", "outages"):
            errors, own_seconds, multiples = figures(*every[name], gaps, peers)
            shown = ", ".join(f"{method} {error:.4g}" for method, error in errors.items())
            honesty = f"covered {np.mean(multiples <= 1):.0%}, width {1 / np.quantile(multiples, 0.9):.2f}"
            print(f"{name}, {gaps}: {shown}; {honesty}", flush=True)
            ratios.append(errors["rankfill"] / min(errors[peer] for peer in peers or errors))
            seconds.append(own_seconds)
    if peers:
        print(f"over the better peer: {np.exp(np.mean(np.log(ratios))):.3f}")
    print("CPU seconds:", pd.DataFrame(seconds).sum().round(1).to_dict())


if __name__ == "__main__":
    main()
