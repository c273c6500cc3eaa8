"""Small things that every layer uses: array types, checks on settings, progress, certificates and stored records."""
