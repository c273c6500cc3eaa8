"""The kernels' cache, on a copy of the kernel folder in a process of its own."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from rankfill.engine.kernels import compiling

CALLER = "from compiling import kernel\nfrom callee import number\n\n@kernel\ndef answer():\n    return number()\n"
CALLEE = "from compiling import kernel\n\n@kernel\ndef number():\n    return {}\n"
ASK = "from caller import answer; print(answer(), sum(answer.stats.cache_hits.values()))"


@pytest.fixture
def folder(tmp_path):
    shutil.copy(compiling.__file__, tmp_path)
    (tmp_path / "caller.py").write_text(CALLER)
    (tmp_path / "callee.py").write_text(CALLEE.format(1))
    return tmp_path


def answer_and_hits(folder, prelude=""):
    environment = {name: value for name, value in os.environ.items() if name != "NUMBA_CACHE_DIR"}
    command = [sys.executable, "-B", "-c", prelude + ASK]
    return subprocess.run(
        command, cwd=folder, env=environment, capture_output=True, text=True, check=True
    ).stdout.split()


def cached_files(folder):
    return set(Path(folder, "__pycache__").glob("*.nb[ic]"))


def test_an_edit_to_another_kernel_file_replaces_the_compiled_code(folder):
    assert answer_and_hits(folder) == ["1", "0"]
    assert answer_and_hits(folder) == ["1", "1"]
    before = cached_files(folder)
    (folder / "callee.py").write_text(CALLEE.format(2))
    assert answer_and_hits(folder) == ["2", "0"]
    assert before
    assert not before & cached_files(folder)


def test_kernels_compile_and_are_cached_without_numbas_private_names(folder):
    # numba itself needs them back, once the kernels are declared.
    hidden = (
        "from numba.core import caching, cpu; kept = caching.FunctionCache, cpu.CPUTargetOptions; "
        "del caching.FunctionCache, cpu.CPUTargetOptions; import caller; "
        "caching.FunctionCache, cpu.CPUTargetOptions = kept; "
    )
    assert answer_and_hits(folder, hidden) == ["1", "0"]
    assert answer_and_hits(folder, hidden) == ["1", "1"]
