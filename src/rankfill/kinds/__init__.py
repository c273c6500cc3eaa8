"""A column's way from value to score and back: its range, its unit, its censoring, and a category's levels."""
