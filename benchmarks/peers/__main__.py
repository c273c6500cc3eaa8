import importlib
import pickle
import sys
from pathlib import Path

from benchmarks.peers import peak_memory

path = Path(sys.argv[1])
adapter, function, arguments = pickle.loads(path.read_bytes())
result = getattr(importlib.import_module(f"benchmarks.peers.{adapter}"), function)(**arguments)
path.write_bytes(pickle.dumps((result, peak_memory())))
