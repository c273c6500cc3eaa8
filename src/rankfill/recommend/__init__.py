"""Lists of columns for each row: what it will choose and like, and how good such lists are."""
