"""Model files: a written schema for each format version, and the migrations between them."""
