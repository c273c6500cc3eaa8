"""How a command speaks and how it ends. Results go to standard output, and everything else to standard error."""

import functools
import io
import json
import os
import re
import signal
import sys
import warnings
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from typing import Any, TypeVar

from rankfill.cli.options import Command
from rankfill.common import progress
from rankfill.errors import ConvergenceWarning, InputError, RankfillError

Value = TypeVar("Value")
_STOPPING = [getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGHUP") if hasattr(signal, name)]
_received: list[int] = []
_command = ExitStack()


def say(text: str) -> None:
    with suppress(OSError):  # a log that cannot be written is no reason to lose a fit
        print(text, file=sys.stderr)


def print_json(facts: dict[str, Any]) -> None:
    print(json.dumps(facts, indent=2, default=lambda number: number.item()))


def show(result: Any, as_json: bool) -> None:
    if as_json:
        print_json(result.to_json())
    else:
        print(repr(result))


def for_the_command(context: AbstractContextManager[Value]) -> Value:
    """Enter a context, and leave it when the command ends."""
    return _command.enter_context(context)


def guarded(command: Command) -> Command:
    """End with one plain line and a status: 2 for bad input, 1 for a failure, 128 + n for signal n."""

    @functools.wraps(command)
    def run(**given: Any) -> None:
        if isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(errors="replace")
        with _stopping_on_signals(), warnings.catch_warnings(), _command:
            warnings.showwarning = _show_warning
            try:
                command(**given)
                sys.stdout.flush()
            except BaseException as error:
                # A library may wrap an interruption in an error of its own, so the signal is what counts.
                if _received:
                    say("Stopped.")
                    sys.exit(128 + _received[0])
                if not isinstance(error, RankfillError | OSError | MemoryError):
                    raise
                sys.exit(_explain(error))

    return run


def _explain(error: Exception) -> int:
    try:
        sys.stdout.flush()
    except OSError:  # or Python would fail at the same flush on its way out, and print that
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    if isinstance(error, BrokenPipeError):
        return 141
    memory = "Out of memory. Use fewer cells, or a cluster (--scheduler)."
    say(f"Error: {memory if isinstance(error, MemoryError) else error}")
    return 2 if isinstance(error, InputError) else 1


def _show_warning(message: Warning | str, *_: Any, **__: Any) -> None:
    text = " ".join(str(message).split())
    if isinstance(message, ConvergenceWarning) and re.search(r"\b(tol|max_iterations)\b", text):
        text += " (tol and max_iterations are set from Python.)"
    say("Warning: " + text)


@contextmanager
def _stopping_on_signals() -> Iterator[None]:
    """Each signal unwinds the stack as Ctrl-C does, so that partial files are removed."""

    def stop(number: int, _: Any) -> None:
        _received.append(number)
        raise KeyboardInterrupt

    with ExitStack() as stack:
        stack.callback(_received.clear)
        for number in _STOPPING:
            previous_handler = signal.getsignal(number)
            if previous_handler not in (signal.SIG_IGN, None):  # as under nohup
                stack.callback(signal.signal, number, previous_handler)
                signal.signal(number, stop)
        yield


def _stop_if_asked() -> None:
    """An interruption that lands in a callback of the compiler is swallowed there."""
    if _received:
        raise KeyboardInterrupt


@contextmanager
def working(title: str, *, quiet: bool = False) -> Iterator[None]:
    """A bar on a terminal. In a log, a line as each stage begins."""
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn

    console = Console(stderr=True, markup=False, highlight=False, emoji=False)
    drawn = sys.stderr.isatty() and console.is_interactive and not quiet
    columns = TextColumn("{task.description}", markup=False), BarColumn(), TimeElapsedColumn()
    bar = Progress(*columns, console=console, transient=True, redirect_stdout=False)
    task = bar.add_task(title, total=None)
    begun: set[str] = set()

    def listen(stage: str, done: int, total: int | None) -> None:
        _stop_if_asked()
        text = title if stage == title else f"{title}: {stage}"
        if drawn:
            bar.tasks[0].total = total  # `update` takes None to mean no change
            bar.update(task, description=text if total else f"{text}, step {done}", completed=done)
        elif stage not in begun and not quiet and done != total:
            begun.add(stage)
            say(f"{text} ...")

    with ExitStack() as stack:
        if drawn:
            stack.enter_context(bar)
        stack.enter_context(progress.listening(listen))
        yield
    _stop_if_asked()
