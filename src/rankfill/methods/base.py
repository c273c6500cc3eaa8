"""What every method is given."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, Self

import numpy as np

from rankfill.common.arrays import Booleans, Floats, Integers
from rankfill.data.matrix import Matrix
from rankfill.data.schema import Order, Schema
from rankfill.engine.checkpoint import Checkpoint
from rankfill.engine.layout import Layout
from rankfill.methods.scorer import Scorer
from rankfill.propensity import FactoredPropensity, Propensity, QuickPropensity
from rankfill.transforms.encoding import Encoding
from rankfill.transforms.transform import Transform


@dataclass(frozen=True, eq=False)
class Covariates:
    """One side's coded features: `known` for each slot, and `extra` for ids that have features and no cells.

    The last extra row is for ids never seen.
    """

    known: Floats
    extra: Floats
    groups: Integers


@dataclass(frozen=True, eq=False)
class Reference:
    """Randomly chosen cells that are not among the observed ones, by slot."""

    rows: Integers
    columns: Integers
    values: Floats


@dataclass(frozen=True, eq=False)
class Problem:
    """`transform` has the bounds and any logarithm; the method gives it centres and scales. `covariates` go by side."""

    layout: Layout
    schema: Schema
    encoding: Encoding
    transform: Transform
    covariates: tuple[Covariates, Covariates]
    seed: int = 0
    reference: Reference | None = None
    checkpoint: Checkpoint = field(default_factory=Checkpoint)
    start: Scorer | None = None
    """An earlier fit on the same slots, which a method may go on from."""
    mechanism: FactoredPropensity | None = None
    """The default's propensity model, where it has been fitted already. See `with_mechanism`."""
    weighting: Propensity | None = None
    """The same for a method's own propensity model, whose inverses weight the cells."""
    recipients: Integers = field(default_factory=lambda: np.zeros(0, int))
    """In validation, the row slots whose gaps are borrowed, and so say nothing of their values."""
    shared: dict[Any, Any] = field(default_factory=dict)
    """What several methods work out alike from these cells, so that the first can leave it for the others."""

    @property
    def slot_counts(self) -> tuple[int, int]:
        """How many slots a scorer has on each side: the layout's, then one for each extra id."""
        rows, columns = (len(side.known) + len(side.extra) for side in self.covariates)
        return rows, columns

    @property
    def data(self) -> Matrix:
        assert self.layout.data is not None
        return self.layout.data

    @property
    def order(self) -> Order | None:
        return self.schema.order

    @property
    def encoded_slots(self) -> list[Integers]:
        """The column slots of each variable that is encoded."""
        return self.encoding.slots_where(lambda kind: True, self.layout.columns.slots)

    @property
    def nominal_slots(self) -> list[Integers]:
        """The column slots of each category."""
        return self.encoding.slots_where(lambda kind: kind.is_nominal, self.layout.columns.slots)

    def fitted_mechanism(self) -> FactoredPropensity:
        if self.mechanism is not None:
            return self.mechanism
        return self.checkpoint.once("mechanism", lambda: QuickPropensity().fit(self.layout, self.seed))

    def with_mechanism(self) -> Self:
        """For a caller that is about to make several fits, so that they share one."""
        return replace(self, mechanism=self.fitted_mechanism())

    def without(self, cells: Booleans) -> Self:
        """On the same slots, with some of the data's cells hidden from values and mask alike."""
        return self.on_layout(self.layout.with_data(self.data.select(~cells)))

    def on_layout(self, layout: Layout) -> Self:
        """On other cells, with nothing that was learned from the present ones."""
        return replace(
            self, layout=layout, checkpoint=Checkpoint(), start=None, mechanism=None, weighting=None, shared={}
        )


class Method(ABC):
    """Immutable settings.

    `screens` says that outliers are left out before it sees the cells, and `keeps_tuning` that an update goes on with
    what was tuned, in place of tuning again.
    """

    takes_features: ClassVar[bool] = False
    takes_levels: ClassVar[bool] = False
    screens: ClassVar[bool] = False
    keeps_tuning: ClassVar[bool] = False

    @property
    def takes_reference(self) -> bool:
        return False

    @property
    def censored(self) -> bool:
        return False

    @property
    def holds_cells(self) -> bool:
        """Whether a setting has a number for each cell, which no model may keep."""
        return False

    @property
    def keeps_signs(self) -> bool:
        """Whether a column with no negative value gets no negative fill."""
        return True

    def for_validation(self) -> "Method":
        """A cheaper form that errs much as this one does."""
        return self

    def again(self, problem: Problem, earlier: Scorer) -> Scorer:
        """On fewer cells than `earlier` had. It may keep a few settings, but nothing that recalls a cell."""
        return self.for_validation().fit(problem)

    @abstractmethod
    def fit(self, problem: Problem) -> Scorer: ...
