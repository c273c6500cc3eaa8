"""What every method is given."""

from abc import ABC, abstractmethod
from collections.abc import Hashable
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, Self

from rankfill.common.arrays import Booleans, Floats, Integers
from rankfill.data.schema import Order
from rankfill.engine.checkpoint import Checkpoint
from rankfill.engine.layout import Layout
from rankfill.methods.scorer import Scorer
from rankfill.propensity import FactoredPropensity, QuickPropensity
from rankfill.tables.observations import Observations
from rankfill.transforms.encoding import Categories
from rankfill.transforms.transform import Transform


@dataclass(frozen=True, eq=False)
class Covariates:
    """One side's coded features: `known` for each slot, and `extra` for ids that have features and no cells.

    The last extra line is for ids never seen.
    """

    known: Floats
    extra: Floats
    groups: Integers


@dataclass(frozen=True, eq=False)
class Reference:
    """Randomly chosen cells that are not among the observed ones, by line."""

    rows: Integers
    columns: Integers
    values: Floats


@dataclass(frozen=True, eq=False)
class Problem:
    """`transform` has the bounds and any logarithm; the method gives it centres and scales. `covariates` go by side.

    `start` is an earlier fit on the same lines, which a method may go on from. `shared` keeps what several candidates
    need, so that it is found once.
    """

    layout: Layout
    transform: Transform
    covariates: tuple[Covariates, Covariates]
    categories: Categories
    seed: int = 0
    reference: Reference | None = None
    start: Scorer | None = None
    checkpoint: Checkpoint = field(default_factory=Checkpoint)
    shared: dict[Hashable, Any] = field(default_factory=dict)

    @property
    def slot_counts(self) -> tuple[int, int]:
        """How many a scorer has on each side: the slots, then the extra ids."""
        rows, columns = (len(side.known) + len(side.extra) for side in self.covariates)
        return rows, columns

    @property
    def data(self) -> Observations:
        assert self.layout.data is not None
        return self.layout.data

    @property
    def category_lines(self) -> list[Integers]:
        return [self.layout.columns.slots[places] for places in self.categories.places.values()]

    @property
    def order(self) -> Order | None:
        return None if self.layout.data is None else self.data.schema.order

    @property
    def mechanism(self) -> FactoredPropensity:
        if "mechanism" not in self.shared:
            self.shared["mechanism"] = self.checkpoint.once(
                "mechanism", lambda: QuickPropensity().fit(self.layout, self.seed)
            )
        found: FactoredPropensity = self.shared["mechanism"]
        return found

    def without(self, cells: Booleans) -> Self:
        """On the same lines, with some of the data's cells hidden from values and mask alike."""
        return replace(
            self,
            layout=self.layout.with_data(self.data.select(~cells)),
            start=None,
            checkpoint=Checkpoint(),
            shared={},
        )


class Method(ABC):
    """Immutable settings. `screens` says that stray values are left out before it sees the cells."""

    takes_features: ClassVar[bool] = False
    takes_categories: ClassVar[bool] = False
    screens: ClassVar[bool] = False

    @property
    def takes_reference(self) -> bool:
        return False

    @property
    def censored(self) -> bool:
        return False

    @property
    def keeps_signs(self) -> bool:
        """Whether a column with no negative value gets no negative fill."""
        return bool(getattr(self, "center", True))

    def for_validation(self) -> "Method":
        """A cheaper form that errs much as this one does."""
        return self

    def again(self, problem: Problem, earlier: Scorer) -> Scorer:
        """On fewer cells than `earlier` had. It may keep a few settings, but nothing that recalls a cell."""
        return self.for_validation().fit(problem)

    @abstractmethod
    def fit(self, problem: Problem) -> Scorer: ...
