"""The default method: the candidates that suit a table, weighted by the check."""
