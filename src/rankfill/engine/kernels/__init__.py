"""Compiled loops over arrays and scalars. They check no bounds: callers validate indices at the door."""
