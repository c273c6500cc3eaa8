"""How far to trust a fill: scores that allow for uneven missingness, and a diagnosis of the mask."""
