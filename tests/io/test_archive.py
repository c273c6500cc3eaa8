import io
import json
import zipfile

import numpy as np
import pytest

from rankfill.errors import ModelFileError
from rankfill.io.archive import VERSION, read_archive, write_archive

ARRAYS = {"b": np.arange(6, dtype=np.float32).reshape(2, 3).T, "a": np.array(True), "empty": np.zeros((3, 0))}
HEADER = {"format": "rankfill-model", "version": 1, "arrays": ["a"], "model": {}}


def npy(array):
    np.save(stream := io.BytesIO(), array)
    return stream.getvalue()


def test_contents_come_back_and_bytes_are_reproducible(tmp_path):
    write_archive(tmp_path / "one", {"version": "mine", "é": [1]}, ARRAYS)
    header, arrays, _ = read_archive(tmp_path / "one")
    assert header == {"version": "mine", "é": [1]}
    for name, array in ARRAYS.items():
        np.testing.assert_array_equal(arrays[name], array, strict=True)
    write_archive(tmp_path / "two", header, arrays)
    assert (tmp_path / "one").read_bytes() == (tmp_path / "two").read_bytes()


@pytest.mark.parametrize(
    ("changes", "member", "compression", "message"),
    [
        ({"version": VERSION + 1}, b"", 0, "newer release"),
        ({"format": "other"}, b"", 0, "not a rankfill model"),
        ({"arrays": ["absent"]}, b"", 0, "damaged"),
        ({}, npy(np.array([{}])), 0, "Python objects"),
        ({}, npy(np.zeros(1)).replace(b"(1,), }" + b" " * 12, b"(1000000000000,), }"), 0, "size it states"),
        ({}, npy(np.zeros(10**5)), zipfile.ZIP_DEFLATED, "repacked"),
    ],
    ids=["newer", "foreign", "incomplete", "pickle", "lying shape", "bomb"],
)
def test_bad_archives_are_refused(tmp_path, changes, member, compression, message):
    with zipfile.ZipFile(tmp_path / "model", "w", compression) as archive:
        archive.writestr("header.json", json.dumps(HEADER | changes))
        archive.writestr("a.npy", member)
    with pytest.raises(ModelFileError, match=message):
        read_archive(tmp_path / "model")
