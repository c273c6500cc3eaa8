"""What the input looked like, so that a completed matrix can go back in the same type."""

from dataclasses import dataclass
from typing import Any

import narwhals as nw
import numpy as np

from rankfill.common.arrays import Floats
from rankfill.data.labels import Labels, identity


@dataclass(frozen=True)
class ArrayForm:
    masked: bool = False

    def rebuild(self, dense: Floats) -> Any:
        return np.ma.MaskedArray(dense, mask=np.isnan(dense)) if self.masked else dense


@dataclass(frozen=True)
class SparseForm:
    kind: type

    def rebuild(self, dense: Floats) -> Any:
        from scipy import sparse

        cells = np.nonzero(~np.isnan(dense))  # by cell, because converting a dense array would drop its zeros
        return self.kind(sparse.coo_array((dense[cells], cells), shape=dense.shape))


@dataclass(frozen=True, eq=False)
class WideForm:
    """`carried` is a native frame of the columns that hold no values; `places` says where each of them stood."""

    carried: Any
    places: tuple[int, ...]
    names: Any
    has_header: bool = True

    def rebuild(self, dense: Floats) -> Any:
        if hasattr(self.carried, "iloc"):
            frame = type(self.carried)(dense, index=self.carried.index)
            for number, place in enumerate(self.places):
                frame.insert(place, f"carried {number}", self.carried.iloc[:, number].array.copy())
            return frame.set_axis(self.names, axis=1)
        import polars as pl

        carried = dict(zip(self.places, self.carried, strict=True))
        values = (pl.Series(column, nan_to_null=True) for column in dense.T)
        return pl.DataFrame(
            {name: carried[place] if place in carried else next(values) for place, name in enumerate(self.names)}
        )


@dataclass(frozen=True)
class LongForm:
    library: str
    names: tuple[Any, Any, Any]
    text_ids: tuple[bool, bool] = (False, False)
    """Whether the row and column ids came as text, so that "7" goes back as "7" and still joins."""

    def rebuild(self, dense: Floats, filled: Any, row_labels: Labels, column_labels: Labels) -> Any:
        columns: dict[Any, Any] = {}
        sides = zip((row_labels, column_labels), self.text_ids, np.indices(dense.shape, np.int32), strict=True)
        for name, (labels, text, positions) in zip(self.names, sides, strict=False):
            ids = labels.values.tolist()
            if text or len(set(map(type, ids))) > 1:
                ids = [identity(label) if type(label) is not str else label for label in ids]
            columns[name] = self._series(ids)[positions.ravel()].to_native()
        columns[self.names[2]] = self._series(dense.ravel()).fill_nan(None).to_native()
        columns[unused_name("filled", self.names)] = self._series(filled.ravel()).to_native()
        if self.library == "pandas":
            columns = {name: column.array for name, column in columns.items()}
        return nw.Implementation(self.library).to_native_namespace().DataFrame(columns)

    def _series(self, values: Any) -> nw.Series[Any]:
        return nw.new_series("", values, backend="pandas" if self.library == "pandas" else "polars")


def unused_name(name: str, taken: Any) -> str:
    while name in taken:
        name += "_"
    return name


Form = ArrayForm | SparseForm | WideForm | LongForm
