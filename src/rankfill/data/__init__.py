"""Users' files, frames and arrays as labelled, sparse, immutable values, and the way back."""
