"""Writes a file so that one which was cut short never bears its name."""

import glob
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from nextbar.errors import NextbarError


@contextmanager
def atomic_write(path: Path) -> Iterator[Path]:
    """Gives an empty file to fill, which takes the place of `path` at the end."""
    partial = path.with_name(f".{path.name}.{secrets.token_hex(4)}.partial")
    try:
        partial.touch()
    except OSError as error:
        cause = error.strerror if path.parent.is_dir() else f"there is no folder {path.parent}"
        raise NextbarError(f"cannot write {path}: {cause}") from None
    try:
        yield partial
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def remove_partials(path: Path) -> None:
    """Deletes what killed writers of `path` left behind. No other writer may be at work."""
    for partial in path.parent.glob(f".{glob.escape(path.name)}.*.partial*"):  # and its journal
        partial.unlink()
