"""Public data sets, downloaded once from their publishers and kept in the user's cache."""

import hashlib
import shutil
import tempfile
import warnings
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from rankfill.common.arrays import Array, Floats
from rankfill.errors import InputError, RankfillError
from rankfill.features.features import Features
from rankfill.io import reading
from rankfill.io.source import Source, decoding, open_zip
from rankfill.tables.observations import Observations

COAT_URL = "https://www.cs.cornell.edu/~schnabts/mnar/coat.zip"
MOVIELENS_URL = "https://files.grouplens.org/datasets/movielens/ml-latest-small.zip"
# Digests of the numbers, not of the zip files, so that a publisher may repack them.
COAT_DIGEST = "ff11a1ab7c5c205eeb8381e39e6275ce288bc8d935a2f0c4f40611220074f9be"
MOVIELENS_DIGEST = "27aff52ccfbd5b86fbe7fc3f2e9472d79b8881cb98632a1f7067453b2f628f9d"

_COAT_FILES = ("train.ascii", "test.ascii", "propensities.ascii", "user_features.ascii", "item_features.ascii")


@dataclass(frozen=True, eq=False)
class Coat:
    """Ratings of 300 coats by 290 shoppers. 366 of the test cells are in `train` too."""

    train: Observations
    """Ratings of coats that each shopper chose."""
    test: Observations
    """Ratings of coats assigned at random."""
    propensities: Floats
    """The authors' estimate of each cell's probability of being in `train`."""
    row_features: Features
    column_features: Features


def fetch_coat(cache: Source | None = None, *, url: str = COAT_URL) -> Coat:
    """The Coat data of Schnabel et al. (2016), under CC BY-NC. `url` may name a mirror."""
    with _unpacked(url, cache, "coat.zip", _COAT_FILES) as paths:
        train, test = (reading.read(path, layout="wide", header=False, missing=0) for path in paths[:2])
        propensities = reading.read(paths[2], layout="wide", header=False).to_dense()
        users = reading.read_features(paths[3], train.row_labels, header=False)
        items = reading.read_features(paths[4], train.column_labels, header=False)
        features = [np.column_stack(list(side.columns.values())) for side in (users, items)]
        _verify([train.to_dense(), test.to_dense(), propensities, *features], COAT_DIGEST)
    return Coat(train, test, propensities, users, items)


def fetch_movielens(cache: Source | None = None, *, url: str = MOVIELENS_URL) -> Observations:
    """MovieLens small (Harper and Konstan 2015): 100,836 ratings, under the terms in the download's README.txt."""
    with _unpacked(url, cache, "ml-latest-small.zip", ("ratings.csv",)) as (path,):
        data = reading.read(path, row="userId", column="movieId", value="rating")
        _verify([data.row_labels.take(data.rows), data.column_labels.take(data.columns), data.values], MOVIELENS_DIGEST)
    return data


def digest(arrays: list[Array]) -> str:
    """SHA-256 of each array's shape and its numbers as little-endian float64, with 0 for a missing cell."""
    total = hashlib.sha256()
    for array in arrays:
        total.update(str(array.shape).encode() + np.nan_to_num(array).astype("<f8").tobytes())
    return total.hexdigest()


def _verify(arrays: list[Array], expected: str) -> None:
    """A publisher may revise its data, so other numbers only draw a warning."""
    if any(array.dtype == object for array in arrays):
        raise InputError("It has text where numbers belong.")
    if digest(arrays) != expected:
        message = "The numbers in this download differ from those that rankfill's figures were measured on."
        warnings.warn(message, stacklevel=3)


@contextmanager
def _unpacked(url: str, cache: Source | None, name: str, members: tuple[str, ...]) -> Iterator[list[Path]]:
    """The wanted members of the cached download, as temporary files. A download that proves bad is not kept."""
    import pooch

    store = pooch.create(cache or pooch.os_cache("rankfill"), base_url="", registry={name: None}, urls={name: url})
    try:
        download = Path(store.fetch(name))
    except OSError as error:
        raise RankfillError(f"Cannot download {url} ({error}). Save it yourself as {store.abspath / name}.") from error
    try:
        with open_zip(download.read_bytes()) as archive, tempfile.TemporaryDirectory() as folder:
            for member in members:
                with decoding("zip file"):
                    _extract(archive, member, Path(folder, member))
            yield [Path(folder, member) for member in members]
    except InputError as error:
        download.unlink()
        raise RankfillError(f"The download from {url} is not the expected data, and was removed. {error}") from error


def _extract(archive: zipfile.ZipFile, member: str, target: Path) -> None:
    inside = [name for name in archive.namelist() if name.rpartition("/")[2] == member]
    if not inside:
        raise InputError(f"It has no {member}.")
    with archive.open(inside[0]) as source, target.open("wb") as file:
        shutil.copyfileobj(source, file)
