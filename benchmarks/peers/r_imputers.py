"""R's missForest and mice, at their default settings. RANKFILL_RSCRIPT names an Rscript that has both."""

import os
import subprocess
import tempfile
from pathlib import Path

import pandas as pd

# A script reads given.csv, and writes the tables of `impute(given)` and the CPU seconds that it took.
SCRIPT = """
set.seed(0)
impute <- function(given) {call}
for (path in list.files(pattern = "^given")) {{
  given <- read.csv(path, na.strings = "", stringsAsFactors = TRUE)
  given[] <- lapply(given, function(column) if (is.logical(column)) factor(column) else column)
  seconds <- system.time(tables <- suppressWarnings(impute(given)))[["user.self"]]
  write.csv(do.call(rbind, tables), sub("given", "filled", path), row.names = FALSE, na = "")
  cat(seconds, "\\n", file = "seconds", append = TRUE)
}}
"""


def run(call, frames):
    """For each frame, its completed tables; and the seconds in all."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for number, frame in enumerate(frames):
            frame.to_csv(folder / f"given{number}.csv", index=False)
        (folder / "script.R").write_text(SCRIPT.format(call=call))
        command = [os.environ.get("RANKFILL_RSCRIPT", "Rscript"), "script.R"]
        subprocess.run(command, cwd=folder, capture_output=True, check=True)

        results = []
        for number, frame in enumerate(frames):
            stacked = pd.read_csv(folder / f"filled{number}.csv", keep_default_na=False, na_values=[""])
            stacked.columns = frame.columns
            starts = range(0, len(stacked), len(frame))
            results.append([stacked.iloc[start : start + len(frame)].set_axis(frame.index) for start in starts])
        return results, sum(map(float, (folder / "seconds").read_text().split()))


def miss_forest(frames):
    return run("list(missForest::missForest(given)$ximp)", frames)


def mice(frames, draws):
    """Predictive mean matching for every column, with five iterations."""
    return run(f"mice::complete(mice::mice(given, m = {draws}, method = 'pmm', printFlag = FALSE), 'all')", frames)
