"""The result of a fit, by label."""
