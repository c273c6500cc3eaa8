"""One adapter a peer. Each runs in a process of its own, so that its memory can be measured and its pins kept apart.

RANKFILL_PEER_PYTHON names an interpreter with cmfrec, myfm and scikit-learn; RANKFILL_RSCRIPT, an R with softImpute.
"""

import os
import pickle
import subprocess
import sys
import tempfile
from pathlib import Path


def peak_memory():
    """This process's largest resident size so far, in GiB."""
    status = Path("/proc/self/status").read_text()
    return int(status.split("VmHWM:")[1].split()[0]) / 2**20


def run(adapter, function, **arguments):
    """Call a function of an adapter. Returns its result and the process's peak memory in GiB."""
    python = sys.executable if adapter == "own" else os.environ.get("RANKFILL_PEER_PYTHON", sys.executable)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "job.pickle")
        path.write_bytes(pickle.dumps((adapter, function, arguments)))
        subprocess.run([python, "-m", "benchmarks.peers", path], check=True)
        return pickle.loads(path.read_bytes())
