"""Matrices in NumPy's, SciPy's and Matrix Market's formats."""

import math
import re
import zipfile
from io import BytesIO
from typing import Any

import numpy as np

from rankfill.common.arrays import Array
from rankfill.errors import InputError
from rankfill.io.source import decoding


def parse_npy(raw: bytes) -> Array:
    """Like `numpy.load`, but the stated shape is held against the bytes before anything is allocated."""
    npy = np.lib.format
    stream = BytesIO(raw)
    read_header = npy.read_array_header_1_0 if npy.read_magic(stream) == (1, 0) else npy.read_array_header_2_0
    shape, _, dtype = read_header(stream)
    if dtype.hasobject or not dtype.itemsize or math.prod(shape) * dtype.itemsize != len(raw) - stream.tell():
        raise ValueError("an array holds Python objects, or is not of the size it states")
    stream.seek(0)
    return npy.read_array(stream, allow_pickle=False)


def read_npy(raw: bytes) -> Array:
    with decoding("npy file"):
        return parse_npy(raw)


def read_npz(archive: zipfile.ZipFile, raw: bytes) -> Any:
    from scipy import sparse

    with decoding("npz file"):
        arrays = {name: parse_npy(archive.read(name)) for name in archive.namelist()}
        if len(arrays) == 1:
            return arrays.popitem()[1]
        if "format.npy" not in arrays:
            raise InputError("This npz file holds several arrays. Save the matrix alone, as npy.")
        del arrays
        matrix = sparse.load_npz(BytesIO(raw))
        if hasattr(matrix, "check_format"):
            matrix.check_format(full_check=True)
        return matrix.tocoo()


def read_matrix_market(raw: bytes) -> Any:
    from scipy.io import mminfo, mmread

    with decoding("Matrix Market file"):
        if b"\0" in raw:
            raise ValueError("it holds binary data")
        _, _, entries, _, field, _ = mminfo(BytesIO(raw))
        if field == "pattern":
            raise InputError("This Matrix Market file holds a pattern and no values.")
        if entries > len(raw):
            raise ValueError(f"it states {entries:,} entries")
        # SciPy reads as much of a number as it understands, and drops the rest: 1.5 of 1.5D+02, or 4 of 4.5.
        banner, _, body = raw.partition(b"\n")
        body = re.sub(rb"(?m)^%.*\n", b"", body).translate(bytes.maketrans(b"dD", b"eE"))
        unexpected = re.search(rb"[^0-9eE+\-.\s]", re.sub(rb"(?i)\b(nan|inf)\b", b"", body))
        if unexpected:
            raise InputError(f"A number holds {unexpected[0].decode('latin-1')!r}. Write numbers with a decimal point.")
        return mmread(BytesIO(re.sub(rb"(?i)\binteger\b", b"real", banner) + b"\n" + body + b"\n"))
