"""Methods compared on held-out cells, with scores that allow for uneven missingness."""
