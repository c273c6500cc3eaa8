"""Thirty real tables under three missing mechanisms: the default beside R's missForest and mice.

    python -m benchmarks.corpus [--alone] [MECHANISM ...]

It needs RANKFILL_DATA. The peers' figures are kept in results/corpus.json, and measured only where that lacks them.
"""

import argparse
import subprocess
import time

import numpy as np
import pandas as pd

import rankfill as rf
from benchmarks.masking import MECHANISMS
from benchmarks.peers import r_imputers
from benchmarks.store import RESULTS, Store
from benchmarks.tasks import DATA

DRAWS = 3
FEWEST_HIDDEN = 10  # cells, for a column to be judged by itself


def read(path):
    """Only an empty field is missing, since "None" is a level in some tables."""
    return pd.read_csv(path, keep_default_na=False, na_values=[""])


def errors_by_column(filled, truth, hidden):
    """Each column's mean loss at its hidden cells: the squared error, or for a category the share that is wrong."""
    numbers = truth.select_dtypes("number").columns
    losses = (filled.astype(str) != truth.astype(str)).astype(float)
    losses[numbers] = (filled[numbers].astype(float) - truth[numbers]) ** 2
    return losses.where(hidden).mean()


def accuracy(filled, truth, hidden):
    """The RMSE of the numbers in their columns' standard deviations, and the share of categories that are wrong."""
    losses, counts = errors_by_column(filled, truth, hidden), hidden.sum()
    variances = truth.select_dtypes("number").var(ddof=0)
    numbers, categories = variances.index, truth.columns.drop(variances.index)
    squares = (losses[numbers] / variances * counts[numbers]).sum() / counts[numbers].sum()
    wrong = (losses[categories] * counts[categories]).sum() / (counts[categories].sum() or np.nan)
    return {"rmse": float(np.sqrt(squares)), "wrong": float(wrong)}


def judged_numbers(truth, hidden):
    return [name for name in truth.select_dtypes("number") if hidden[name].sum() >= FEWEST_HIDDEN]


def distortion(draws, truth, hidden, causes):
    """The root mean square change in each number's rank correlation with the column that decided its gaps."""
    changes = []
    for name in judged_numbers(truth, hidden) if causes else []:
        known = truth[truth[name].notna()]
        cause = known[causes[name]]
        drawn = np.mean([draw[name].astype(float).corr(cause, "spearman") for draw in draws])
        changes.append(drawn - known[name].corr(cause, "spearman"))
    return float(np.sqrt(np.mean(np.square(changes)))) if changes else np.nan


def honesty(fit, filled, truth, hidden):
    """The errors that `fit.check` promised over the real ones, and the coverage of 90% intervals, in the numbers."""
    names = judged_numbers(truth, hidden)
    scales = truth[names].std()
    promised = fit.check.set_index("column")["error"][names].astype(float) / scales
    real = np.sqrt(errors_by_column(filled, truth, hidden)[names]) / scales
    rows, columns = np.nonzero(hidden[names].to_numpy())
    low, high = fit.interval(truth.index[rows], np.array(names)[columns], level=0.9)
    values = truth[names].to_numpy(float)[rows, columns]
    covered = np.mean((low <= values) & (values <= high))
    return {"promised": float(promised.mean() / real[promised.notna()].mean()), "covered": float(covered)}


def own(truth, hidden, causes):
    start = time.process_time()
    fit = rf.complete(truth.mask(hidden))
    filled = fit.filled()
    figures = {"seconds": time.process_time() - start, **accuracy(filled, truth, hidden)}
    figures["distortion"] = distortion(fit.sample(DRAWS), truth, hidden, causes) if causes else np.nan
    return figures | honesty(fit, filled, truth, hidden)


def consensus(draws, truth):
    """One table from several draws: the mean of each number, and the commonest level of each category."""
    filled = draws[0].copy()
    for name in truth:
        versions = pd.concat([draw[name] for draw in draws], axis=1, ignore_index=True)
        if name in truth.select_dtypes("number"):
            filled[name] = versions.mean(axis=1)
        else:
            filled[name] = versions[1].where(versions[1] == versions[2], versions[0])
    return filled


def peer_rows(folder, keys):
    """A peer that stops with an error, or leaves a gap, has no figures for that table."""
    for key in keys:
        peer, mechanism, name = key.split("/")
        truth, hidden, causes = MECHANISMS[mechanism](read(folder / f"{name}.csv"))
        given = [truth.mask(hidden)]
        try:
            (tables,), seconds = r_imputers.mice(given, DRAWS) if peer == "mice" else r_imputers.miss_forest(given)
        except subprocess.CalledProcessError:
            yield key, {}
            continue
        filled = consensus(tables, truth) if peer == "mice" else tables[0]
        figures = {"seconds": seconds, **accuracy(filled, truth, hidden)}
        figures["distortion"] = distortion(tables, truth, hidden, causes)
        is_whole = not (filled.isna() & hidden).any(axis=None)
        yield key, {name: round(value, 4) for name, value in figures.items() if is_whole and np.isfinite(value)}


def compare(ours, theirs, peer):
    ratios = (ours / theirs).replace([0, np.inf], np.nan)
    means = np.exp(np.log(ratios).mean())
    speed = theirs["seconds"].sum() / ours["seconds"][theirs["seconds"].notna()].sum()
    sentence = f"over {peer} on {ratios['rmse'].count()} tables: RMSE {means['rmse']:.3f}, wrong {means['wrong']:.3f}"
    if peer == "mice" and ratios["distortion"].count():
        sentence += f", median distortion {ratios['distortion'].median():.2f}"
    print(f"{sentence}; {speed:.1f} times as fast")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--alone", action="store_true", help="leave the peers out")
    parser.add_argument("mechanisms", nargs="*", default=list(MECHANISMS))
    options = parser.parse_args()
    folder = DATA / "corpus"
    names = sorted(path.stem for path in folder.glob("*.csv"))
    own(*MECHANISMS["MAR"](read(folder / f"{names[0]}.csv")))  # compiles, if need be

    for mechanism in options.mechanisms:
        rows = {name: own(*MECHANISMS[mechanism](read(folder / f"{name}.csv"))) for name in names}
        ours = pd.DataFrame(rows).T
        print(f"\n{mechanism}\n{ours.round(3).to_string()}")
        print(f"promised over real errors {ours['promised'].mean():.3f}, covered {ours['covered'].mean():.1%}")
        for peer in () if options.alone else ("missForest", "mice"):
            keys = {name: f"{peer}/{mechanism}/{name}" for name in names}
            stored = Store(RESULTS).resume("corpus", keys.values(), peer_rows, folder)
            theirs = pd.DataFrame([stored[key] for key in keys.values()], names, ours.columns)
            compare(ours, theirs, peer)


if __name__ == "__main__":
    main()
