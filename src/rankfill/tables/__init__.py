"""The interpreter: from a file's or a frame's cells to a schema and a matrix, and the way back."""
