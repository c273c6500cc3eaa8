"""Side information on rows and columns, coded as numbers for the low-rank prior."""
