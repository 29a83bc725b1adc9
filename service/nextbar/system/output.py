"""Progress bars and output files."""

import sys
import time
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import TextIO

from rich.console import Console
from rich.progress import Progress

from nextbar.errors import NextbarError
from nextbar.system.atomic import atomic_write


@contextmanager
def progress_bar(
    title: str, total: int, unit: str, quiet_seconds: float = 0.0
) -> Iterator[Callable[[int], None]]:
    """A bar on a terminal; in a log, a line for each fifth of the work after a quiet time."""
    shown_from = time.monotonic() + quiet_seconds
    with Progress(
        console=Console(stderr=True, force_jupyter=False),
        transient=True,
        disable=not sys.stderr.isatty(),
    ) as bar:
        task, done = bar.add_task(title, total=total), 0

        def advance(count: int) -> None:
            nonlocal done
            fifth = 5 * (done + count) // total > 5 * done // total
            if bar.disable and fifth and time.monotonic() >= shown_from:
                print(f"{title}: {done + count:,} of {total:,} {unit}", file=sys.stderr)
            done += count
            bar.advance(task, count)

        yield advance


@contextmanager
def output_file(
    path: Path, inputs: Collection[Path], begins: str = "<!doctype html"
) -> Iterator[TextIO]:
    """Opens a file for an atomic write. It replaces only one that `begins` as the new one will."""
    if path.resolve() in {item.resolve() for item in inputs}:
        raise NextbarError(f"{path} is a file that this command reads; name another to write")
    if path.is_file():
        with path.open(encoding="utf-8-sig", errors="replace") as old:
            if old.read(len(begins)).lower() not in {"", begins}:
                raise NextbarError(
                    f"{path} exists, and is not the kind of file that would be written there;"
                    " name another, or delete it first"
                )
    direct = path.is_symlink() or (path.exists() and not path.is_file())  # such as /dev/stdout
    with (
        nullcontext(path) if direct else atomic_write(path) as target,
        target.open("w", encoding="utf-8", newline="") as file,
    ):
        yield file
