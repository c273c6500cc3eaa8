"""The one engine: observed cells in shards, compiled loops over their rows, and the threads that run them."""
