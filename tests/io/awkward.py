"""Generated tables with awkward names, levels and shapes, and the ways to save them and to open them again."""

import datetime

import numpy as np
import pandas as pd
import polars as pl
import pyreadstat
import xlsxwriter

NAMES = [
    *("id", "customers", "code", "date_late", "year", "time", "row", "col", "value", "score", "name", "state", "index"),
    *(
        "filled",
        "x",
        "x_filled",
        "x_low",
        "draw",
        "unit",
        "variable",
        "sample",
        "zip",
        "patient",
        "NA",
        "total",
        "size",
        "é",
    ),
]
LEVELS = [
    ["NA", "EMEA", "APAC"],
    ["None", "some", "null"],
    ["K", "1", "2"],
    ["none", "1", "2", "3"],
    ["WD ", "New"],
    ["N/A", "yes", "no"],
    ["-", "+"],
    ["a,b", 'say "hi"', "é;ü"],
    ["<18", "18-64", ">64"],
]


def generate(seed):
    """Columns by name, as lists with None at the gaps. One column of fractions always has some."""
    random = np.random.default_rng(seed)
    height, width = random.choice([24, 36, 60]), random.integers(2, 7)
    makers = [
        lambda: random.normal(0, 50, height).round(2).tolist(),
        lambda: random.integers(0, 9, height).tolist(),
        lambda: random.permutation(5 * height)[:height].tolist(),
        lambda: list(range(20, 20 + height)),
        lambda: np.repeat(np.arange(height // 6), 6).tolist(),  # with the next two, keys that form a grid
        lambda: np.tile(np.arange(2001, 2007), height // 6).tolist(),
        lambda: [f"site {at % 6}" for at in range(height)],
        lambda: [f"pupil {at}" for at in range(height)],
        lambda: [f"0{2139 + at % 7}" for at in range(height)],
        lambda: (random.random(height) < 0.5).tolist(),
        lambda: [datetime.date(2020, 1, 1) + datetime.timedelta(at) for at in range(height)],
        *[lambda: random.permutation(np.resize(LEVELS[random.integers(len(LEVELS))], height)).tolist()] * 4,
    ]
    picks = random.permutation([0, *random.integers(len(makers), size=width - 1)])
    table = {}
    for name, pick in zip(random.choice(NAMES, width, replace=False).tolist(), picks, strict=True):
        name = "late" if (name, pick) == ("date_late", 0) else name  # there must be something to fill
        table[name] = makers[pick]()
        if pick == 0 or random.random() < 0.3:
            for row in random.choice(np.arange(1, height - 1), 3, replace=False):
                table[name][row] = None
    # A row with nothing in it is no row of a text file.
    kept = [any(cell is not None for cell in row) for row in zip(*table.values(), strict=True)]
    return {name: [cell for cell, keep in zip(cells, kept, strict=True) if keep] for name, cells in table.items()}


def as_pandas(table, backend="numpy_nullable"):
    frame = pl.DataFrame(table).to_pandas(use_pyarrow_extension_array=True)
    return frame if backend == "pyarrow" else pd.DataFrame(table).convert_dtypes(dtype_backend=backend)


def save_sheet(table, path):
    with xlsxwriter.Workbook(path, {"default_date_format": "yyyy-mm-dd"}) as book:
        sheet = book.add_worksheet()
        for place, (name, cells) in enumerate(table.items()):
            sheet.write_column(0, place, [name, *cells])


def save_statistical(table, path):
    frame = pl.DataFrame(table).cast({pl.Boolean: pl.Int64}).with_columns(pl.col(pl.String).fill_null(""))
    (pyreadstat.write_sav if path.suffix == ".sav" else pyreadstat.write_dta)(
        frame.rename({"é": "e"}, strict=False), path
    )


SAVERS = {
    "csv": lambda table, path: pl.DataFrame(table).write_csv(path),
    "tsv": lambda table, path: pl.DataFrame(table).write_csv(path, separator="\t"),
    "parquet": lambda table, path: pl.DataFrame(table).write_parquet(path),
    "xlsx": save_sheet,
    "sav": save_statistical,
    "dta": save_statistical,
}
FRAMES = {"pandas": as_pandas, "arrow": lambda table: as_pandas(table, "pyarrow"), "polars": pl.DataFrame}


def open_output(path):
    """Its columns, in order, as lists."""
    if path.suffix == ".parquet":
        frame = pl.read_parquet(path)
    elif path.suffix == ".xlsx":
        frame = pl.read_excel(path, read_options={"dtypes": "string"}, drop_empty_rows=False, drop_empty_cols=False)
    else:
        frame = pl.read_csv(path, separator="\t" if path.suffix == ".tsv" else ",", infer_schema=False)
    return frame.to_dict(as_series=False)


def plain(cell):
    """A cell as every format can hold it."""
    text = str(cell).strip().removesuffix(" 00:00:00").removesuffix(".0")
    return {"true": "1", "false": "0"}.get(text.lower(), text)
