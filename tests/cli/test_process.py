"""What only a real process shows: imports, signals, pipes, a terminal and a disk that fills."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import polars as pl
import pytest

import rankfill as rf
from rankfill.cli import running
from rankfill.common.progress import announce
from rankfill.io import completed

posix = pytest.mark.skipif(os.name != "posix", reason="needs POSIX signals and limits")


def test_help_imports_nothing_heavy():
    for arguments in (["--help"], ["complete", "--help"]):
        command = [sys.executable, "-X", "importtime", "-m", "rankfill", *arguments]
        result = subprocess.run(command, capture_output=True, text=True, check=True)
        imported = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
        assert "typer" in imported
        assert not imported & {"numba", "numpy", "scipy", "polars", "sklearn", "matplotlib", "dask"}


def test_the_version(run):
    assert run("--version").out == f"rankfill {rf.__version__}\n"


@posix
@pytest.mark.parametrize("name", ["SIGINT", "SIGTERM"])
@pytest.mark.parametrize("swallowed", [False, True])
@pytest.mark.parametrize("output", ["out.csv", "out.parquet"])
def test_a_signal_in_the_middle_of_a_write_leaves_the_old_file(run, monkeypatch, name, swallowed, output):
    def interrupt(stage, done, total):
        if done == 20:
            assert any(file.endswith(".partial") for file in os.listdir())
            try:
                signal.raise_signal(getattr(signal, name))
            except KeyboardInterrupt:
                if not swallowed:
                    raise
        announce(stage, done, total)

    monkeypatch.setattr(completed, "_BLOCK_CELLS", 200)
    monkeypatch.setattr(completed, "announce", interrupt)
    Path(output).write_text("old")
    before = set(os.listdir())
    assert run(f"complete long.csv --method spectral -o {output}", status=128 + getattr(signal, name)).err.endswith(
        "Stopped.\n"
    )
    assert (set(os.listdir()), Path(output).read_text()) == (before, "old")


@posix
@pytest.mark.parametrize("output", ["-o out.csv", "-o out.parquet", "-o out.xlsx", "--save model"])
def test_a_full_disk_leaves_nothing(run, capsys, output):
    import resource

    run("complete long.csv --method spectral")  # so that the kernels are cached first
    before, limits = set(os.listdir()), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (2000, limits[1]))
    try:
        result = run(f"complete long.csv --method spectral {output}", status=1)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert result.err.splitlines()[-1].startswith("Error: Cannot write")
    assert set(os.listdir()) == before


@posix
def test_a_closed_pipe_ends_quietly():
    rf.complete(rf.read("long.csv")).save("model")
    pl.concat([pl.read_csv("long.csv")] * 50).write_csv("pairs.csv")
    command = [sys.executable, "-u", "-m", "rankfill", "predict", "model", "pairs.csv"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
        assert process.stdout.readline() == "user,item,value,supported\n"
        process.stdout.close()
        assert [line.split()[0] for line in process.stderr] == ["Read"]
    assert process.returncode == 141


def test_a_terminal_gets_a_bar_and_a_log_gets_a_line(capsys, monkeypatch):
    def work():
        with running.working("Fitting"):
            for done in range(3):
                announce("[/b]stage", done, 4)
        return capsys.readouterr()

    assert work() == ("", "Fitting: [/b]stage ...\n")
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    monkeypatch.setenv("TERM", "xterm")
    out, err = work()
    assert not out
    assert "[/b]stage" in err
    assert "━" in err
