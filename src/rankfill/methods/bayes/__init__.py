"""The low-rank model, informed by the missing mechanism, and fitted by variational EM.

Rows and columns are the two sides, 0 and 1. Where either is meant, one row or column is a "member" of its side.

`method` sets a fit up, `search` runs it one `sweep` at a time, and `scorer` answers from it. `censored` and `tobit` go
on from there for cells that are known only to be low or high.
"""
