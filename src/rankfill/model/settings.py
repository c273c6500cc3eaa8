"""What `complete` was told besides the data."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from rankfill.common.settings import require_choice, require_count
from rankfill.errors import InputError
from rankfill.methods.base import Method
from rankfill.transforms.bounds import GivenBounds, parse_bounds


@dataclass(frozen=True, eq=False)
class Settings:
    """Those that a model keeps, so that `update` fits tomorrow's data as today's was.

    `tuned` is the method with whatever it tuned filled in. Both are None for a method that a model cannot keep: one of
    the user's own, or one that holds a number for each cell.
    """

    method: Method | None
    tuned: Method | None = None
    bounds: GivenBounds = None
    log: bool = False
    seed: int = 0
    has_reference: bool = False


@dataclass(frozen=True, eq=False)
class Options:
    """The settings together with the side data and the resources, so that the same fit can be made again."""

    method: Method
    row_features: Any = None
    column_features: Any = None
    bounds: Any = None
    reference: Any = None
    log: bool = False
    seed: int = 0
    threads: int | None = None
    checkpoint: Path | None = None

    def __post_init__(self) -> None:
        require_count("seed", self.seed, 0)
        require_choice("log", self.log, (True, False))
        if not (self.method.takes_features or (self.row_features is None and self.column_features is None)):
            raise InputError("Only the default method, or 'bayes', uses features. Fit with one, or leave them out.")
        if self.reference is not None and not self.method.takes_reference:
            raise InputError(
                "A reference sample works with the default, with 'bayes' (without detection limits) and with weighted "
                "methods such as 'ipw'. Choose one of them, or leave it out."
            )

    def settings(self, tuned: Method | None) -> Settings:
        bounds = parse_bounds(self.bounds)
        return Settings(self.method, tuned, bounds, self.log, int(self.seed), self.reference is not None)
