"""Markdown tables."""

import operator
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

_RELATIONS = {"≤": operator.le, "<": operator.lt, "≥": operator.ge}


@dataclass(frozen=True)
class Target:
    name: str
    measured: float
    relation: str
    bound: float
    style: str = ".4f"

    def row(self) -> tuple[str, ...]:
        met = _RELATIONS[self.relation](self.measured, self.bound)
        wanted = f"{self.relation} {self.bound:{self.style}}"
        return self.name, wanted, f"{self.measured:{self.style}}", "met" if met else "**missed**"


def print_table(title: str, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    print(f"### {title}\n")
    for row in (header, ["---"] * len(header), *rows):
        cells = (f"{cell:.4f}" if isinstance(cell, float) else str(cell) for cell in row)
        print("| " + " | ".join(cells) + " |")
    print(flush=True)


def print_targets(title: str, targets: Iterable[Target]) -> None:
    print_table(title, ("Figure", "Target", "Measured", "Result"), map(Target.row, targets))
