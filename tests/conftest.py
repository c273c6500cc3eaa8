import gc
import json
import os
from dataclasses import dataclass
from io import StringIO
from pathlib import Path

import polars as pl
import pytest
from hypothesis import HealthCheck, settings

from rankfill.cli import main

settings.register_profile(
    "seeded", derandomize=True, deadline=None, max_examples=25, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")

# Workers inherit this. Idle BLAS threads would otherwise spin, on the cores that the other workers need.
os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "4")
# Many tests start a Python of their own, and each would otherwise compile the whole package again.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)


def pytest_collection_finish():
    gc.freeze()  # every full collection would otherwise walk all that the test modules have imported


@pytest.fixture(scope="session")
def data_folder():
    if not (folder := os.environ.get("RANKFILL_DATA")):
        pytest.skip("the real data sets are absent: set RANKFILL_DATA to their folder")
    return Path(folder).resolve()


@dataclass
class Result:
    status: int
    out: str
    err: str

    @property
    def table(self):
        return pl.read_csv(StringIO(self.out))

    @property
    def json(self):
        return json.loads(self.out)


@pytest.fixture
def run(capsys):
    """Run a command line in this process, and require its exit status."""

    def run(line, *more, status=0):
        with pytest.raises(SystemExit) as ending:
            main([*line.split(), *map(str, more)])
        result = Result(ending.value.code, *capsys.readouterr())
        assert result.status == status, result.err
        return result

    return run
