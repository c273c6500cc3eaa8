"""Results kept as they come, so that a stopped benchmark goes on where it was."""

import json
import sys
from dataclasses import dataclass
from pathlib import Path

from rankfill.common.files import atomic

RESULTS = Path(__file__).parent / "results"


@dataclass(frozen=True)
class Store:
    """A JSON file for each study, holding a row of figures under each name."""

    folder: Path

    def read(self, study):
        path = self.folder / f"{study}.json"
        return json.loads(path.read_text()) if path.exists() else {}

    def resume(self, study, names, rows, *arguments):
        """`rows(*arguments, names)` yields (name, row), and is asked only for the names not yet stored."""
        self.folder.mkdir(parents=True, exist_ok=True)
        done = self.read(study)
        if missing := [name for name in names if name not in done]:
            for name, row in rows(*arguments, missing):
                done[name] = row
                with atomic(self.folder / f"{study}.json") as temporary:
                    temporary.write_text(json.dumps(done, indent=1))
                print(study, name, file=sys.stderr)
        return done
