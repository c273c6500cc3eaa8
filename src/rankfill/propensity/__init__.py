"""Who gets observed: models of the missing mechanism."""
