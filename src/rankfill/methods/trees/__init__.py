"""Gradient-boosted trees on the residuals of one Gaussian."""
