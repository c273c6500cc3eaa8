"""From the records of each format version to those of the next. They know nothing of today's classes."""

from collections.abc import Callable

from rankfill.storage.migrations.from_1 import from_1
from rankfill.storage.migrations.from_2 import from_2
from rankfill.storage.records import Record

MIGRATIONS: dict[int, Callable[[Record], Record]] = {1: from_1, 2: from_2}
