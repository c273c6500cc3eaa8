"""rankfill schema."""

from typing import Annotated

from rankfill.cli import options
from rankfill.cli.options import Reading, option
from rankfill.cli.running import say


def schema(
    file: options.DataFile,
    *,
    output: Annotated[str, option("A name that ends in .toml; - is standard output.", "TOML", "--output", "-o")] = "-",
    reading: Reading,
) -> None:
    """Write what each column was taken for, to read, to edit, and to give to --schema."""
    import sys

    from rankfill.cli import inputs
    from rankfill.data.schema_text import text_of

    inputs.require_files((file, reading.schema), schema=None if output == "-" else output)
    found = inputs.read_data(file, reading).schema
    if output == "-":
        sys.stdout.flush()
        sys.stdout.buffer.write(text_of(found).encode())
    else:
        found.save(output)
        say(f"Wrote {output}.")
