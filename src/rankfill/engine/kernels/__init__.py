"""Compiled loops over arrays and scalars. They test no bounds, so callers must pass valid indices."""
