"""The result of an evaluation, as DataFrames, text, JSON and HTML."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import orjson
import pandas as pd

from nextbar.research.book_scoring import BookScores
from nextbar.research.comparison import (
    BASKET,
    LOSSES,
    MEASURES,
    OURS,
    UNCLEAR,
    Scored,
    compare,
    overall,
    sentence,
)
from nextbar.research.scoring import BAND, PEERS, RISK_BARS, TARGET_VOLATILITY
from nextbar_models import TOUCH_RATES


class Section(NamedTuple):
    """A table of text, for the terminal and the report alike. Its first row is the header."""

    heading: str
    rows: list[list[str]]


class Evaluation:
    """How a basket's forecasts did against each rival: a peer, other settings, or fewer features.

    `table` has a row for each series, rival and measure; the series "(basket)" is all of them.
    `touch_rates` has a row for each series and forecaster. `findings` has a word for each rival,
    and `verdict` says the same in sentences. `book` scores the series as one book.
    """

    def __init__(
        self,
        basket: Mapping[str, Scored],
        horizon: int,
        retrain_every: int | None,
        book: BookScores | None = None,
    ) -> None:
        self.book = book
        self.basket, self.horizon, self.retrain_every = dict(basket), horizon, retrain_every
        self.table: pd.DataFrame = compare(basket, horizon)
        self.touch_rates: pd.DataFrame = _touch_rates(basket)
        words: dict[str, dict[str, str]] = {}
        for row in self.rows(BASKET):
            words.setdefault(row["rival"], {})[row["measure"]] = row["finding"]
        self.findings: dict[str, str] = {rival: overall(words[rival]) for rival in words}
        self.verdict: str = " ".join(sentence(rival, words[rival]) for rival in words)

    def summary(self) -> str:
        """What the command prints."""
        tables = (f"{heading}\n{_aligned(rows)}" for heading, rows in self.sections())
        verdict = self.verdict.replace(". ", ".\n  ")
        return "\n\n".join([self.title, *tables, "\n".join(self.notes()), f"Verdict\n  {verdict}"])

    def __str__(self) -> str:
        return self.summary()

    def __repr__(self) -> str:
        return self.summary()

    def to_json(self) -> str:
        fields = {
            "horizon": self.horizon,
            "retrain_every": self.retrain_every,
            "verdict": self.verdict,
            "findings": self.findings,
            "scored_bars": {name: len(one.sample) for name, one in self.basket.items()},
            "table": self.table.to_dict("records"),
            "touch_rates": self.touch_rates.to_dict("records"),
            "book": self.book._asdict() if self.book else None,
            "notes": self.notes(),
        }
        return orjson.dumps(fields, option=orjson.OPT_INDENT_2).decode()

    def to_html(self) -> str:
        """A whole page with charts, which opens with no network."""
        from nextbar.research.evaluation_report import report  # plotly is slow to import

        return report(self)

    def _repr_html_(self) -> str:
        from nextbar.research.evaluation_report import notebook_view

        return notebook_view(self)

    @property
    def title(self) -> str:
        names, bars = list(self.basket), sum(len(one.sample) for one in self.basket.values())
        subject = names[0] if len(names) == 1 else f"{len(names)} series"
        span = "the next bar" if self.horizon == 1 else f"the next {self.horizon} bars"
        return f"{subject}: {bars:,} forecasts of {span}"

    def rows(self, series: str) -> list[dict[Any, Any]]:
        """The rows of `table` for one series."""
        return self.table[self.table["series"] == series].to_dict("records")

    def sections(self) -> list[Section]:
        rows, sections = self.rows(BASKET), []
        for rival in self.findings:
            lines = [["", OURS, rival, "ratio or difference (95%)", ""]]
            for row in (row for row in rows if row["rival"] == rival):
                label, _, form, _ = MEASURES[row["measure"]]
                sides = (format(row[side], form) for side in ("ours", "theirs"))
                lines.append([label, *sides, _interval(row), row["finding"]])
            sections.append(Section(f"Against: {rival}", lines))
        rates = self.touch_rates[self.touch_rates["series"] == BASKET].drop(columns="series")
        listed = [("ideal", *TOUCH_RATES.values()), *rates.itertuples(index=False)]
        lines = [[name, *(f"{rate:.1%}" for rate in shares)] for name, *shares in listed]
        sections.append(Section("Touch rates", [["", *TOUCH_RATES], *lines]))
        if self.book:
            sections.append(_book_section(self.book))
        return [*sections, self._by_series()] if len(self.basket) > 1 else sections

    def notes(self) -> list[str]:
        """How the figures were made."""
        every, basket = self.retrain_every, self.basket.values()
        costs = " or ".join(f"{cost * 1e4:g}" for cost in sorted({one.cost for one in basket}))
        notes = [
            f"Retrained every {every:,} bars; the service retrains nightly."
            if every
            else "Retrained sparsely, every 500 bars or more (--retrain-every); the service"
            " retrains nightly.",
            f"The position is long, aims at {TARGET_VOLATILITY:.0%} volatility a year, trades when"
            f" {BAND:.0%} off, and pays {costs} bp a round trip.",
            f"Variation of risk is how far its {RISK_BARS}-bar volatility strays from the mean:"
            " lower is steadier.",
        ]
        if len(basket) > 1:
            notes.append(
                "The book is long in every series, with equal risk from each."
                if self.book
                else "No book is scored: that needs one timeframe, and enough bars that all share."
            )
        if (seeds := max(len(one.runs[OURS]) for one in basket)) > 1:
            notes.append(f"Settings and features are compared on {seeds} seeds a side.")
        if outliers := sum(int(np.count_nonzero(~one.sample.ordinary)) for one in basket):
            notes.append(
                f"{outliers:,} forecasts were touched by outliers, and count in a loss only if that"
                " favours ATR."
            )
        return notes

    def _by_series(self) -> Section:
        lines = [["", "forecasts", *(MEASURES[loss].label for loss in LOSSES)]]
        for name, one in self.basket.items():
            rows = (r for r in self.rows(name) if r["rival"] == "ATR" and r["measure"] in LOSSES)
            cells = (f"{_interval(r)} {r['finding'].replace(UNCLEAR, '')}".strip() for r in rows)
            lines.append([name, f"{len(one.sample):,}", *cells])
        return Section("Each series, over ATR's", lines)


def _book_section(book: BookScores) -> Section:
    realised = (f"{ratio:.2f}" for ratio in (book.realised_ours, book.realised_theirs))
    ratio = _interval(book._asdict() | {"measure": "volatility_loss"})
    lines = [
        ["", OURS, "RiskMetrics", "ratio (95%)", ""],
        ["Realised over target volatility", *realised, "", ""],
        ["Volatility loss", f"{book.ours:.4f}", f"{book.theirs:.4f}", ratio, book.finding],
    ]
    return Section("The basket as one book", lines)


def _touch_rates(basket: Mapping[str, Scored]) -> pd.DataFrame:
    sides = (OURS, *PEERS)
    rates = [[one.touch_rates[side] for side in sides] for one in basket.values()]
    tables = zip((BASKET, *basket), (np.mean(rates, axis=0).tolist(), *rates), strict=True)
    rows = [(name, side, *table[n]) for name, table in tables for n, side in enumerate(sides)]
    return pd.DataFrame(rows, columns=["series", "forecaster", *TOUCH_RATES])


def _interval(row: Mapping[str, Any]) -> str:
    measure = MEASURES[row["measure"]]
    form = ".3f" if measure.ratio else "+" + measure.form
    return f"{row['estimate']:{form}} ({row['low']:{form}} to {row['high']:{form}})"


def _aligned(rows: list[list[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join(f"  {'  '.join(map(str.ljust, row, widths))}".rstrip() for row in rows)
