"""Methods for tables with an axis of time: panels of many short trajectories, and long time series."""
