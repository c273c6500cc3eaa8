"""Held-out cells that look like the gaps, and what they give: blend weights, intervals and errors to expect."""
