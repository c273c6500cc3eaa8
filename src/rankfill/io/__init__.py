"""Tables in and out, and the model file's container. docs/files.md gives the rules."""

from rankfill.io.archive import read_archive, write_archive
from rankfill.io.completed import label_series, write_completed
from rankfill.io.destination import atomic, check_destination
from rankfill.io.parquet import parquet_columns
from rankfill.io.reading import read, read_features, read_pairs
from rankfill.io.writing import write_table

__all__ = [
    "atomic",
    "check_destination",
    "label_series",
    "parquet_columns",
    "read",
    "read_archive",
    "read_features",
    "read_pairs",
    "write_archive",
    "write_completed",
    "write_table",
]
