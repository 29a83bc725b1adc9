"""Markdown tables, printed and written into the docs."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

_END = "<!-- end of table -->"


class Measurement(NamedTuple):
    """A named figure, and the format that it is printed in."""

    name: str
    value: float
    style: str = ".4f"


def accuracy_doc(tuning: bool) -> Path | None:
    """Where the forecasts' tables go. Those of the tuning bars are only printed."""
    return None if tuning else Path(__file__).parents[1] / "docs" / "accuracy.md"


def print_table(
    title: str, header: Sequence[str], rows: Iterable[Sequence[object]], doc: Path | None = None
) -> None:
    """In `doc` it replaces what is between `<!-- table: TITLE -->` and `<!-- end of table -->`."""
    table = "".join(map(_line, (header, ["---"] * len(header), *rows)))
    print(f"### {title}\n\n{table}", flush=True)
    if doc:
        before, start, rest = doc.read_text("utf-8").partition(f"<!-- table: {title} -->")
        old, end, after = rest.partition(_END)
        if not end or "<!--" in old:
            raise ValueError(f"{doc} has no pair of markers for the table {title!r}")
        doc.write_text(f"{before}{start}\n\n{table}\n{end}{after}", "utf-8")


def print_measurements(
    title: str, measurements: Iterable[Measurement], doc: Path | None = None
) -> None:
    rows = [(name, format(value, style)) for name, value, style in measurements]
    print_table(title, ("Figure", "Measured"), rows, doc)


def _line(row: Sequence[object]) -> str:
    cells = (f"{cell:.4f}" if isinstance(cell, float) else str(cell) for cell in row)
    return "| " + " | ".join(cells) + " |\n"
