"""Mechanisms in closed form: one rate for every cell, or a row's rate times a column's."""

from dataclasses import dataclass

import numpy as np

from rankfill.engine.layout import Layout
from rankfill.propensity.base import FactoredPropensity, PropensityModel, with_typical


@dataclass(frozen=True)
class UniformPropensity(PropensityModel):
    """θ is the observed share of the cells."""

    def fit(self, layout: Layout, seed: int) -> FactoredPropensity:
        left, right = (np.zeros((count + 1, 0)) for count in layout.cells.shape)
        description = "no cell is missing" if layout.rate == 1 else f"uniform, {layout.rate:.3g}"
        return FactoredPropensity(layout.rows, layout.columns, description, np.log(layout.rate), left, right, "log")


@dataclass(frozen=True)
class RowColumnPropensity(PropensityModel):
    """θ = the row's rate × the column's rate / the overall rate, at most 1.

    An empty row or column counts half a cell.
    """

    def fit(self, layout: Layout, seed: int) -> FactoredPropensity:
        height, width = layout.shape
        rate = layout.cells.size / (height * width)
        row_counts, column_counts = layout.cells.counts
        row_effects = np.log(np.maximum(row_counts, 0.5) / width / rate)
        column_effects = np.log(np.maximum(column_counts, 0.5) / height / rate)

        left = with_typical(np.column_stack([row_effects, np.ones(len(row_effects))]), layout.rows)
        right = with_typical(np.column_stack([np.ones(len(column_effects)), column_effects]), layout.columns)
        return FactoredPropensity(
            layout.rows, layout.columns, "row by column", np.log(rate), left, right, "log", rank=2
        )
