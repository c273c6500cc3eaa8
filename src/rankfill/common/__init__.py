"""Small things that every layer uses: array types, guards on settings, progress, certificates and stopping."""
