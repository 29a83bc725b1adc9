"""The `nextbar` program. `commands` declares each command, and the file of its name runs it."""

import atexit
import gc
import os
import sys

import typer

from nextbar.cli import commands
from nextbar.errors import NextbarError

app = typer.Typer(
    help="Next-bar forecasts for trading bots.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
for command in (
    commands.serve,
    commands.demo,
    commands.check,
    commands.replay,
    commands.evaluate,
    commands.compare,
    commands.bars,
    commands.status,
    commands.backup,
):
    app.command()(command)


def main() -> None:
    # Our matrices are too small to gain from BLAS's threads, which spin while they wait.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # Imports and replays make many objects and few cycles; at the default, a fifth of their time
    # goes on looking for those, and at exit there is no need to look at all.
    gc.set_threshold(50_000)
    atexit.register(gc.freeze)
    try:
        app(prog_name="nextbar")
    except NextbarError as error:
        sys.exit(f"nextbar: {error}")
    except OSError as error:
        sys.exit(f"nextbar: {error.filename or 'error'}: {error.strerror or error}")
