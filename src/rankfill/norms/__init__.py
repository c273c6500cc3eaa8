"""Matrix norms that NumPy lacks, and how unevenly a matrix is observed."""

from rankfill.norms.bracket import Bracket
from rankfill.norms.direct import schatten_norm, two_to_infinity_norm, unevenness
from rankfill.norms.semidefinite import grothendieck_bracket, grothendieck_norm, max_norm, max_norm_bracket
from rankfill.norms.signs import cut_norm, infinity_to_one_norm

__all__ = [
    "Bracket",
    "cut_norm",
    "grothendieck_bracket",
    "grothendieck_norm",
    "infinity_to_one_norm",
    "max_norm",
    "max_norm_bracket",
    "schatten_norm",
    "two_to_infinity_norm",
    "unevenness",
]
