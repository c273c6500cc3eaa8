"""The command line. Commands import the numerical packages when they run, so that `--help` answers at once."""

import atexit
import gc
from collections.abc import Sequence
from typing import Annotated

import typer

from rankfill import __version__
from rankfill.cli import assess, complete, demo, effect, predict, schema
from rankfill.cli.options import with_groups
from rankfill.cli.running import guarded

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)
for command in (
    demo.demo,
    complete.complete,
    schema.schema,
    predict.predict,
    predict.top,
    predict.recommend,
    effect.effect,
    assess.evaluate,
    assess.diagnose,
):
    app.command()(guarded(with_groups(command)))


def _show_version(asked: bool) -> None:
    if asked:
        print(f"rankfill {__version__}")
        raise typer.Exit


@app.callback(context_settings={"help_option_names": ["--help", "-h"]})
def _root(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version and exit.")
    ] = False,
) -> None:
    """Complete a matrix whose cells are not missing evenly.

    Try `rankfill demo`, then `rankfill complete FILE -o OUT.csv`.
    """


def main(arguments: Sequence[str] | None = None) -> None:
    if arguments is None:  # the process is ours: searching the imports for cycles would take a third of a short command
        gc.set_threshold(50_000)
        atexit.register(gc.freeze)
    app(arguments, prog_name="rankfill")
