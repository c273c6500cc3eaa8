"""The same fit on a Dask cluster. docs/cluster.md is the manual. Dask is imported on first use."""

from rankfill.cluster.connection import connect
from rankfill.cluster.outputs import predict, recommend, top

__all__ = ["connect", "predict", "recommend", "top"]
