"""What a law did to cigarette sales: hide the treated cells, complete them, and compare.

    python examples/effect.py [california_prop99.csv [plot.png]]

Without a file, a panel is simulated in which the law takes 20 packs a head off one state's sales.
"""

import sys

import numpy as np
import polars as pl

import rankfill as rf


def simulated(seed=0):
    random, (state, year) = np.random.default_rng(seed), np.indices((39, 31))
    trends = random.normal(1, 0.5, (39, 2)) @ random.normal(-1, 2, (2, 31)).cumsum(axis=1)
    treated = (state == 0) & (year >= 19)
    packs = random.normal(170, 15, (39, 1)) + trends + random.normal(0, 0.7, trends.shape).cumsum(axis=1) - 20 * treated
    columns = {"state": np.char.add("S", state.astype(str)), "year": 1970 + year, "packs": packs, "treated": treated}
    return pl.DataFrame({name: each.ravel() for name, each in columns.items()})


def main(path=None, plot=None):
    result = rf.effect(simulated() if path is None else pl.read_csv(path, separator=";"), "treated")
    print(result)
    if plot:
        rf.report.effect(result).savefig(plot)
    return result


if __name__ == "__main__":
    main(*sys.argv[1:3])
