"""What stands behind a Completion: its model, its cells if they are at hand, and what is learned from them later."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import polars as pl

from rankfill.common.files import no_wider_than
from rankfill.common.settings import require_level
from rankfill.completion import absent, placing
from rankfill.data.schema import listed
from rankfill.engine import threads
from rankfill.errors import InputError
from rankfill.model import arranging, fitting, folding, privacy
from rankfill.model.model import AlignedData, Model
from rankfill.model.settings import Options
from rankfill.propensity.base import FactoredPropensity
from rankfill.recommend.recommender import Recommender, cells_of, with_ease
from rankfill.tables.rebuilding import in_library_of
from rankfill.validation.holdout import HeldOut


class RemoteData(ABC):
    """The cells that a cluster fitted, for what is learned from them later. A copy of a fit does not keep them."""

    @property
    @abstractmethod
    def is_open(self) -> bool: ...

    @abstractmethod
    def calibrated(self, model: Model) -> tuple[Model, HeldOut | None]: ...

    @abstractmethod
    def with_ease(self, model: Model) -> Model: ...

    def __reduce__(self) -> tuple[Any, ...]:
        return type(None), ()


@dataclass(eq=False)
class FitState:
    """`model` answers by position. It is replaced as it gains a calibration, or learns what rows choose."""

    model: Model
    aligned: AlignedData | None = None
    """The cells, which a loaded model lacks."""
    options: Options | None = None
    """Only where the fit can be made again."""
    held: HeldOut | None = None
    threads: int | None = None
    mode: int = 0o777
    """No file that it writes is open to more people than this allows."""
    remote: RemoteData | None = None
    origin: "FitState | None" = None
    """The fit that these rows were folded into, until it has learned what rows choose."""
    folded_in: int = 0
    """How many rows `given` folded in."""
    _recommender: Recommender | None = None

    def __post_init__(self) -> None:
        if self.aligned is not None:
            self.mode &= self.aligned.data.mode

    @contextmanager
    def working(self) -> Iterator[None]:
        """On this fit's threads, and with its limit on the permissions of files."""
        with threads.using(self.threads), no_wider_than(self.mode):
            yield

    def worked(self, batches: Iterator[pl.DataFrame]) -> Iterator[pl.DataFrame]:
        """The batches, each made while `working`. The caller's own code runs outside it."""
        while True:
            with self.working():
                batch = next(batches, None)
            if batch is None:
                return
            yield batch

    def calibrated(self) -> Model:
        if self.model.validated.calibration is None and not self.model.censored:
            self.held_out()
        return self.model

    def ready_for(self, level: float | None) -> Model:
        """The model, able to give intervals if a level is asked for."""
        if level is None:
            return self.model
        require_level(level)
        return self.calibrated()

    def reaching(self, rows: Any, columns: Any, level: float | None = None) -> Model:
        """The model, able to answer at any absent times among these ids."""
        with self.working():
            return absent.reaching(self.ready_for(level), self.aligned, rows, columns)

    def held_out(self) -> HeldOut | None:
        """The validation cells. None where there are too few to hold any out."""
        if self.held is not None or self.model.tidy is not None:
            return self.held
        if self.options is None:
            raise InputError(
                "This model has no calibration for intervals. Call `calibrate()` on the original fit before `save` "
                "or `fold_in`, or add --interval 0.9 to the `rankfill complete` that saves it."
            )
        if self.aligned is not None:
            self.model, self.held = fitting.calibrated(
                self.model, self.options, self.aligned.data, self.aligned.skipped
            )
        elif self.remote and self.remote.is_open:
            self.model, self.held = self.remote.calibrated(self.model)
        else:
            raise InputError("Intervals take a second fit on the cluster. Call `calibrate()` before its client closes.")
        return self.held

    def learn_ease(self) -> None:
        """What rows choose, from the fitted cells if they are to be had, and otherwise from these."""
        if self.model.ease is None and self.origin is not None:
            self.origin.learn_ease()
            self.model = replace(self.model, ease=self.origin.model.ease)
            self.origin = None
        if self.model.ease is None and self.remote and self.remote.is_open:
            self.model = self.remote.with_ease(self.model)
        if self.model.ease is None and self.aligned is not None:
            with self.working():
                self.model = with_ease(self.model, cells_of(self.model, self.aligned))

    def recommender(self, candidates: Any, exclude: Any) -> Recommender:
        self.learn_ease()
        if candidates is not None or exclude is not None:
            return Recommender(self.model, self.cells, candidates, exclude)
        self._recommender = self._recommender or Recommender(self.model, self.cells)
        return self._recommender

    @property
    def cells(self) -> AlignedData:
        assert self.aligned is not None
        return self.aligned

    def with_cells(self, caller: str, data: Any = None, skip: Any = None) -> "FitState":
        """This fit on its own cells or, if `data` is given, on those."""
        if data is not None:
            return self.given(data, skip)
        if self.aligned is None:
            raise InputError(f"This model holds none of the observed cells, so `{caller}` needs them: pass data=.")
        if skip is not None:
            raise InputError("skip= goes with data=. For the data that was fitted, give it to `complete`.")
        return self

    def given(self, data: Any, skip: Any, row_features: Any = None) -> "FitState":
        with self.working():
            model, aligned, count = placing.given(self.model, data, skip, row_features)
        return replace(self.derived(model, aligned), folded_in=count)

    def derived(self, model: Model, aligned: AlignedData, same_columns: bool = True) -> "FitState":
        origin = self if same_columns and model.ease is None else None
        return FitState(model, aligned, threads=self.threads, mode=self.mode, origin=origin)

    def anonymous(self) -> "FitState":
        """This fit or, if it has learned things that point to a few rows or to one unit, the fit without those."""
        names = privacy.revealing_columns(self.model)
        if not names:
            return self
        if self.options is None or self.aligned is None:
            raise InputError(
                f"What was learned of {listed(names)} may point to single rows or units, and leaving it out takes the "
                "data. Fit again, and save that fit without its rows."
            )
        data, skipped = privacy.anonymised(self.aligned.data, self.aligned.skipped, privacy.thin_columns(self.model))
        features = privacy.anonymised_features(self.options.row_features, data.row_labels)
        options = replace(self.options, row_features=features, checkpoint=None)
        with self.working():
            model, held = (fitting.fit if privacy.names_units(self.model) else arranging.fit)(options, data, skipped)
        aligned = AlignedData(data, skipped, np.arange(data.shape[1]))
        state = FitState(model, aligned, options, held, self.threads, self.mode)
        if self.model.calibration is not None:
            state.calibrated()
        return state

    def without_cells(self, *, rows: bool = True) -> "FitState":
        """What a model file would hold. With `rows=False`, that is nothing about any one row."""
        with self.working():
            model = self.model if rows else folding.without_rows(self.model)
        method = model.settings.method
        if method is not None and method.holds_cells:
            propensity = model.scorer.propensity if isinstance(model.scorer.propensity, FactoredPropensity) else None
            scorer = replace(model.scorer, propensity=propensity, method=None)
            model = replace(model, scorer=scorer, settings=replace(model.settings, method=None, tuned=None))
        return FitState(model, threads=self.threads, mode=self.mode)

    def frame(self, frame: pl.DataFrame) -> Any:
        """In the library that the data came in."""
        return in_library_of(self.aligned.data if self.aligned else None, frame)
