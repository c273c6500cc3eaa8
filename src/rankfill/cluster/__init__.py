"""The same fit on a Dask cluster. docs/cluster.md is the manual. Dask is imported on first use."""

from rankfill.cluster.connection import connect
from rankfill.cluster.outputs import predict, top

__all__ = ["connect", "predict", "top"]
