"""File formats in and out. docs/files.md gives the rules."""
