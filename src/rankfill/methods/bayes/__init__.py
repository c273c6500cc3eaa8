"""The low-rank model, informed by the missing mechanism."""
