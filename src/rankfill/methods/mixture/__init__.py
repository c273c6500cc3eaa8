"""Rows as a mixture of Gaussians and latent classes, which follows the curves of a tall table."""
