"""What the nuclear-norm, max-norm and spectral methods share: centring, weights, the solver and cross-validation."""
