"""Sizes past which rankfill refuses at once. docs/limits.md gives the reasons."""

DENSE_OUTPUT_CELLS = 100_000_000
DENSE_SOLVER_CELLS = 2_000_000
FACTOR_WIDTH = 512
BAYES_RANK = 128
