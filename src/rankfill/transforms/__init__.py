"""From the variables' values to the scores that methods fit, and back, for all columns at once."""
