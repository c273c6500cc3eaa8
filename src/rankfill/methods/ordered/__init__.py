"""Methods for tables with an axis of time: panels of many short lines, and long series."""
