"""Held-out cells that mimic the missingness, and the intervals and expected errors that they give."""
