"""What California's cigarette sales would have been without Proposition 99: hide the treated cells, and fill them.

    python examples/counterfactual.py california_prop99.csv

A block at the end of a row is harder to fill than scattered cells, so the doubt comes from placebos: the same years
are hidden in each untreated state in turn.
"""

import sys

import numpy as np
import polars as pl

import rankfill as rf


def gaps(panel, cells, method):
    """Actual sales less the fill, by year, with `cells` hidden."""
    data = rf.Observations.from_long(panel, row="State", column="Year", value="PacksPerCapita")
    fit = rf.complete(data.without(cells.select("State", "Year")), method)
    return cells["PacksPerCapita"].to_numpy() - fit.predict(cells["State"], cells["Year"])


def main(path, method="bayes"):
    panel = pl.read_csv(path, separator=";")
    treated, others = panel.filter(treated=1), panel.filter(pl.col("State") != "California")
    effects = gaps(panel, treated, method)
    print(treated.select("Year", actual="PacksPerCapita").with_columns(without_the_law=pl.col("actual") - effects))

    later = others.filter(pl.col("Year") >= treated["Year"].min())
    placebos = np.array([gaps(others, cells, method).mean() for cells in later.partition_by("State")])
    print(f"Mean effect: {effects.mean():.1f} packs a head a year. Placebos: ±{np.sqrt(np.mean(placebos**2)):.1f};")
    print(f"{np.sum(placebos <= effects.mean())} of {len(placebos)} fall as far.")
    return effects, placebos


if __name__ == "__main__":
    main(*sys.argv[1:3])
