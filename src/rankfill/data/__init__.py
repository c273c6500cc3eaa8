"""The data types that every later layer shares: labels, the schema and the matrix of observed cells."""
