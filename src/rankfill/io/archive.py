"""The model file's container: an uncompressed zip of one JSON header and .npy arrays. Nothing in it is executed."""

import json
import zipfile
from pathlib import Path
from typing import Any

import numpy as np

from rankfill.common.arrays import Array
from rankfill.common.files import atomic
from rankfill.errors import ModelFileError
from rankfill.io.matrices import parse_npy
from rankfill.io.source import Source, decoding

FORMAT = "rankfill-model"
VERSION = 3
_HEADER = "header.json"


def write_archive(path: Source, header: dict[str, Any], arrays: dict[str, Array], version: int = VERSION) -> None:
    """Equal contents give equal bytes."""
    stamped = {"format": FORMAT, "version": version, "arrays": sorted(arrays), "model": header}
    with atomic(path) as partial, zipfile.ZipFile(partial, "w") as archive:
        archive.writestr(_member(_HEADER), json.dumps(stamped, sort_keys=True))
        for name in sorted(arrays):
            with archive.open(_member(f"{name}.npy"), "w", force_zip64=True) as member:
                np.lib.format.write_array(member, np.asarray(arrays[name], order="C"), allow_pickle=False)


def read_archive(path: Source) -> tuple[dict[str, Any], dict[str, Array], int]:
    """The header, arrays and version as they were written. What they mean is for the caller to verify."""
    try:
        with Path(path).open("rb") as file, decoding("rankfill model file", ModelFileError):
            return _unpack(zipfile.ZipFile(file), Path(path).stat().st_size)
    except OSError as error:
        raise ModelFileError(f"Cannot read {path}: {error.strerror or error}.") from None
    except ModelFileError as error:
        raise ModelFileError(f"{path}: {error}") from error.__cause__


def _unpack(archive: zipfile.ZipFile, size: int) -> tuple[dict[str, Any], dict[str, Array], int]:
    foreign = ModelFileError("This is not a rankfill model file. Make one with `rankfill complete --save`.")
    if _HEADER not in archive.namelist():
        raise foreign
    # With no compression and no overlapping members, the file's own size bounds the memory that it can ask for.
    members = archive.infolist()
    if any(member.compress_type for member in members) or sum(member.file_size for member in members) > size:
        raise ModelFileError("This model file was repacked or altered. Use it as it was saved, or save it again.")
    match json.loads(archive.read(_HEADER)):
        case {"format": name, "version": int(version)} if name == FORMAT and version > VERSION:
            raise ModelFileError(f"This model file has version {version}, from a newer release. Upgrade rankfill.")
        case {"format": name, "version": int(version), "arrays": list(names), "model": dict(header)} if (
            name == FORMAT and version > 0
        ):
            arrays = {name: parse_npy(archive.read(f"{name}.npy")) for name in set(names)}
            if any(array.dtype.kind not in "biuf" or not array.dtype.isnative for array in arrays.values()):
                raise ValueError("an array does not hold plain numbers")
            return header, dict(sorted(arrays.items())), version
    raise foreign


def _member(name: str) -> zipfile.ZipInfo:
    member = zipfile.ZipInfo(name)  # dated 1980, whenever it is written
    member.create_system = 3
    member.external_attr = 0o644 << 16
    return member
