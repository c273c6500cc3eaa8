"""Treatment effects in panels."""
