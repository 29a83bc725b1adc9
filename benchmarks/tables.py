"""Markdown tables."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple


class Measurement(NamedTuple):
    """A named figure, and the format that it is printed in."""

    name: str
    value: float
    style: str = ".4f"


def print_table(title: str, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    print(f"### {title}\n")
    for row in (header, ["---"] * len(header), *rows):
        cells = (f"{cell:.4f}" if isinstance(cell, float) else str(cell) for cell in row)
        print("| " + " | ".join(cells) + " |")
    print(flush=True)


def print_measurements(title: str, measurements: Iterable[Measurement]) -> None:
    rows = [(name, format(value, style)) for name, value, style in measurements]
    print_table(title, ("Figure", "Measured"), rows)
