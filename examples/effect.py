"""What Proposition 99 did to California's cigarette sales: hide the treated cells, complete them, and compare.

python examples/effect.py california_prop99.csv [plot.png]
"""

import sys

import polars as pl

import rankfill as rf


def main(path, plot=None):
    result = rf.effect(pl.read_csv(path, separator=";"), "treated")
    print(result)
    if plot:
        rf.report.effect(result).savefig(plot)
    return result


if __name__ == "__main__":
    main(*sys.argv[1:3])
