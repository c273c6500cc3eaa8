"""Models to and from files. docs/model-file.md gives the format."""

from rankfill.common.arrays import Array
from rankfill.errors import ModelFileError
from rankfill.io.archive import VERSION, read_archive, write_archive
from rankfill.io.source import Source
from rankfill.model.model import Model
from rankfill.storage.bindings import from_record, to_record
from rankfill.storage.migrations import MIGRATIONS
from rankfill.storage.records import Record, decode, encode, verify_record


def save_model(path: Source, model: Model) -> None:
    record, arrays = to_record(model), dict[str, Array]()
    verify_record(record, "model", VERSION)  # a file that would not open is never written
    write_archive(path, {"model": encode(record, arrays, "model")}, arrays)


def load_model(path: Source) -> Model:
    header, arrays, written = read_archive(path)
    if "checkpoint" in header:
        raise ModelFileError(f"{path} is the checkpoint of an unfinished fit. Run that fit again to resume it.")
    try:
        file = Record("file", {key: decode(node, arrays) for key, node in header.items()})
        verify_record(file, "file", written)
        for version in range(written, VERSION):
            file = MIGRATIONS[version](file)
            verify_record(file, "file", version + 1)
        model: Model = from_record(file["model"])
        model.verify()
    except (
        ArithmeticError,
        AssertionError,
        AttributeError,
        LookupError,
        RecursionError,
        TypeError,
        ValueError,
    ) as error:
        raise ModelFileError(f"{path} is damaged: its parts do not fit together. Save the model again.") from error
    return model
