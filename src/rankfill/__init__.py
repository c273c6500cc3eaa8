"""Complete a matrix whose cells are not missing evenly."""

__version__ = "0.1.0"
