"""The default method: a stacked ensemble of the candidates that support a table."""
