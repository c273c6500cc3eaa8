"""Values that are known only to lie past a limit, or that went undetected."""
