"""Whatever the bytes, a reader gives a sound result or a RankfillError."""

import os
import random
from contextlib import suppress

import numpy as np
import polars as pl
import pytest
from scipy import sparse
from scipy.io import mmwrite

from rankfill.data.labels import Labels
from rankfill.errors import RankfillError
from rankfill.io import text
from rankfill.io.archive import read_archive, write_archive
from rankfill.io.reading import read, read_features, read_pairs
from rankfill.io.writing import write_table

ROUNDS = int(os.environ.get("RANKFILL_FUZZ_ROUNDS", 25))
FRAME = pl.DataFrame({"user": ["a", "a", "b"], "item": [1, 2, 1], "rating": [4.5, None, 3]})
FIELDS = ["", "1", "2", "2", "0.5", "1,5", "007", "1990", "NA", "a", "id", "é", "inf", '"', '"a,b"', " 3 ", '""', "²"]
FIELDS += [
    "<0.05",
    ">1e4",
    "ND",
    "<",
    "≤",
    "12%",
    "€3",
    "10.9 p",
    "2020-01-31",
    "1/2/03",
    "true",
    "user",
    "item",
    "-200",
]


def damaged(raw, draw):
    raw = bytearray(raw)
    for _ in range(draw.randint(1, 3)):
        at = draw.randrange(len(raw))
        raw[at : at + draw.choice([0, 1, 1, 1, 9])] = draw.choice([draw.randbytes(1), b"9", b"\n", b","])
    return raw[: draw.randrange(len(raw))] if draw.random() < 0.1 else raw


def scribble(draw):
    separator, width = draw.choice([",", ",", ";", "\t", " ", "::"]), draw.randint(1, 4)
    fields = draw.sample(FIELDS, 6) + FIELDS[:5]
    rows = [draw.choices(fields, k=width + draw.choice([0] * 20 + [-1, 1])) for _ in range(draw.randint(1, 5))]
    return draw.choice(["\n", "\r\n"]).join(map(separator.join, rows)).encode()


@pytest.mark.parametrize("extension", ["csv", "csv.gz", "parquet", "xlsx", "npy", "npz", "mtx"])
def test_damaged_tables(tmp_path, extension):
    path, matrix = tmp_path / f"a.{extension}", sparse.csr_array([[1.5, 0], [2, 3]])
    writers = {"npy": lambda: np.save(path, matrix.toarray()), "npz": lambda: sparse.save_npz(path, matrix)}
    (writers | {"mtx": lambda: mmwrite(path, matrix)}).get(extension, lambda: write_table([FRAME], path))()
    raw, draw = path.read_bytes(), random.Random(0)
    for _ in range(ROUNDS):
        # polars aborts the process on a Parquet page that lies about its size, so those files are only cut short.
        path.write_bytes(raw[: draw.randrange(len(raw))] if extension == "parquet" else damaged(raw, draw))
        with suppress(RankfillError):
            assert np.isfinite(read(path).values).all()


def test_scribbled_text(tmp_path):
    path, draw = tmp_path / "a.csv", random.Random(0)
    for _ in range(2 * ROUNDS):
        path.write_bytes(scribble(draw))
        with suppress(RankfillError):
            options = draw.choice([{}, {}, {"layout": "long"}, {"order": "rows"}, {"kinds": {"*": "category"}}])
            data = read(path, **options)
            assert np.isfinite(data.values).all()
            assert data.censored is None or np.isfinite(data.censored.limits).all()
        with suppress(RankfillError):
            assert len(set(map(len, read_pairs(path)))) == 1
        with suppress(RankfillError):
            assert read_features(path, draw.choice([Labels.of([1, 2], "id"), Labels.range(2)])).columns


def test_the_quick_splitter_agrees_with_the_careful_one():
    draw, compared = random.Random(0), 0
    for _ in range(10 * ROUNDS):
        raw = scribble(draw)
        settings = raw, text._find_separator(raw), 1, draw.randint(2, 4)
        if raw.strip() and (quick := text._split_regular(*settings, [])):
            with suppress(RankfillError):
                careful = text._split_any(*settings)
                assert [part.to_list() for part in quick[0]] == [part.to_list() for part in careful[0]], raw
                compared += 1
    assert compared > ROUNDS / 4


def test_a_damaged_model_is_refused_or_intact(tmp_path):
    write_archive(path := tmp_path / "model", {"rank": 2}, {"a": np.arange(3.0)})
    raw, draw = path.read_bytes(), random.Random(0)
    for _ in range(5 * ROUNDS):
        path.write_bytes(damaged(raw, draw))
        with suppress(RankfillError):
            header, arrays, _ = read_archive(path)
            assert (header, arrays["a"].tolist()) == ({"rank": 2}, [0, 1, 2])
