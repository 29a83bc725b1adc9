"""The result of an evaluation, as DataFrames, text, JSON and HTML."""

from collections.abc import Mapping
from dataclasses import asdict
from typing import Any, NamedTuple

import numpy as np
import orjson
import pandas as pd

from nextbar.research.book_scoring import BookScores
from nextbar.research.comparison import (
    BASKET,
    MEASURES,
    OURS,
    RISK_BARS,
    Scored,
    book_pair,
    compare,
    overall,
)
from nextbar.research.report.page import render
from nextbar.research.report.trader import report
from nextbar.research.scoring import ATR_FORMS, BAND, PEERS, TARGET_VOLATILITY, stops_of
from nextbar.research.verdict import STOPS, Verdict, sentence
from nextbar_models import TOUCH_RATES


class Section(NamedTuple):
    """A table of text, for the terminal and the report alike. Its first row is the header."""

    heading: str
    rows: list[list[str]]


class Evaluation:
    """How a basket's forecasts did against each rival: a peer, other settings, or fewer features.

    `table` has a row for each series, rival and measure; the series "(basket)" is all of them.
    `touch_rates` has a row for each series and forecaster. `findings` has a word for each rival,
    and `verdicts` has a `Verdict` for the basket and each series. `verdict` is the basket's as
    text. `book` scores the basket's covariance. After a replay of the next bar, `next_bar` has
    each series' other scores as text, by their labels.
    """

    def __init__(
        self,
        basket: Mapping[str, Scored],
        horizon: int,
        retrain_every: int | None,
        book: BookScores | None = None,
        next_bar: Mapping[str, Mapping[str, str]] | None = None,
        nightly: bool = False,
    ) -> None:
        self.book, self.next_bar, self.nightly = book, next_bar or {}, nightly
        self.basket, self.horizon, self.retrain_every = dict(basket), horizon, retrain_every
        self.table: pd.DataFrame = compare(basket, horizon)
        self.touch_rates: pd.DataFrame = _touch_rates(basket)
        self.data_notes = {name: one.notes for name, one in basket.items()}
        groups = {BASKET: list(basket.values())} | {name: [one] for name, one in basket.items()}
        self.verdicts = {name: Verdict.of(groups[name], self.rivals(name)) for name in groups}
        words = {
            rival: {measure: row["finding"] for measure, row in rows.items()}
            for rival, rows in self.rivals(BASKET).items()
        }
        self.findings: dict[str, str] = {rival: overall(words[rival]) for rival in words}
        self.sentences = list(self.verdicts[BASKET].sentences)
        if len(basket) > 1 and (missed := [n for n in basket if self.verdicts[n].missed]):
            self.sentences.append(f"Taken alone, the stops missed in {', '.join(missed)}.")
        if self.verdicts[BASKET].advice != "No verdict":
            self.sentences += [sentence(r, words[r]) for r in words if r not in ATR_FORMS]
        self.verdict: str = " ".join(self.sentences)

    def summary(self) -> str:
        """What the commands print."""
        tables = (f"{heading}\n{_aligned(rows)}" for heading, rows in self.sections())
        verdict = "\n  ".join(["Verdict", *self.sentences])
        faults = [
            f"{name}: {note.text}" for name, notes in self.data_notes.items() for note in notes
        ]
        data = ["\n  ".join(["The data", *faults])] if faults else []
        return "\n\n".join([self.title, verdict, *data, *tables, "\n".join(self.notes())])

    def __str__(self) -> str:
        return self.summary()

    def __repr__(self) -> str:
        return self.summary()

    def to_json(self) -> str:
        fields = {
            "horizon": self.horizon,
            "retrain_every": self.retrain_every,
            "verdict": self.verdict,
            "verdicts": {name: asdict(one) for name, one in self.verdicts.items()},
            "data_notes": {
                name: [note._asdict() for note in notes] for name, notes in self.data_notes.items()
            },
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
        return report(self)

    def _repr_html_(self) -> str:
        return render("notebook.html", result=self)

    @property
    def title(self) -> str:
        names, bars = list(self.basket), sum(len(one.sample) for one in self.basket.values())
        subject = names[0] if len(names) == 1 else f"{len(names)} series"
        span = "the next bar" if self.horizon == 1 else f"the next {self.horizon} bars"
        return f"{subject}: {bars:,} forecasts of {span}"

    def rivals(self, series: str) -> dict[str, dict[str, dict[Any, Any]]]:
        """The rows of `table` for one series, by rival and measure."""
        found: dict[str, dict[str, dict[Any, Any]]] = {}
        for row in self.table[self.table["series"] == series].to_dict("records"):
            found.setdefault(row["rival"], {})[row["measure"]] = row
        return found

    def bars(self, series: str) -> pd.DataFrame:
        """A row for each scored forecast, indexed by the time of its bar.

        It has the `close`, and the prices `long_stop` and `short_stop` of the 5% stops.
        `long_touched` and `short_touched` are 1 or 0, and `net_return` is the position's over the
        next bar. The strongest peer's five begin with `peer_`, and are NaN until it forecasts.
        """
        one, peer = self.basket[series], self.verdicts[series].peer
        sample = one.sample
        columns = {"close": one.dataset.bars.close[sample.rows]}
        for prefix, side in (("", OURS), ("peer_", peer)):
            stops = columns["close"][:, None] * np.exp(stops_of(one.forecasts[side][sample.rows]))
            touches = sample.touches(one.forecasts[side])
            for name, stop in STOPS.items():
                at = list(TOUCH_RATES).index(stop)
                columns[f"{prefix}{name}_stop"] = stops[:, at]
                columns[f"{prefix}{name}_touched"] = touches[:, at]
            columns[f"{prefix}net_return"] = one.runs[side][0]["gain"]
        return pd.DataFrame(columns, pd.to_datetime(sample.time, unit="s", utc=True).rename("time"))

    def book_returns(self) -> pd.DataFrame:
        """The book's `net_return` and `peer_net_return` at each bar, which its money is made of."""
        peer = self.verdicts[BASKET].peer
        time, ours, theirs = book_pair([one.pair(peer, "gain") for one in self.basket.values()])
        columns = {"net_return": ours[0], "peer_net_return": theirs[0]}
        return pd.DataFrame(columns, pd.to_datetime(time, unit="s", utc=True).rename("time"))

    def sections(self) -> list[Section]:
        sections = [
            _against(f"Against: {rival}", rival, rows)
            for rival, rows in self.rivals(BASKET).items()
            if rival not in PEERS or rival in {"ATR", self.verdicts[BASKET].peer}
        ]
        rates = self.touch_rates[self.touch_rates["series"] == BASKET].drop(columns="series")
        listed = [("ideal", *TOUCH_RATES.values()), *rates.itertuples(index=False)]
        lines = [[name, *(_text(rate, ".1%") for rate in shares)] for name, *shares in listed]
        sections.append(Section("Touch rates", [["", *TOUCH_RATES], *lines]))
        if self.book:
            sections.append(_book_section(self.book))
        for name in self.basket:
            if len(self.basket) > 1:
                one = self.verdicts[name]
                sections.append(_against("\n".join([name, *one.sentences]), one.peer, one.measures))
            if lines := [list(line) for line in self.next_bar.get(name, {}).items()]:
                sections.append(Section(f"{name}: the replay", [["", OURS], *lines]))
        return sections

    def notes(self) -> list[str]:
        """How the figures were made."""
        every, basket = self.retrain_every, self.basket.values()
        costs = " or ".join(
            f"{cost * 1e4:g}" for cost in sorted({one.dataset.series.config.cost for one in basket})
        )
        notes = [
            "Stop error is the pinball loss of ten stop levels, and volatility error is QLIKE:"
            " lower is better.",
            f"Retrained every {every:,} bars; the service retrains nightly."
            if every
            else "Retrained nightly, as the service is."
            if self.nightly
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
                else "No covariance is scored: that needs one timeframe, and enough shared bars."
            )
        if (seeds := max(len(one.runs[OURS]) for one in basket)) > 1:
            notes.append(f"Settings and features are compared on {seeds} seeds a side.")
        if outliers := sum(
            int(np.sum(one.sample.compared & ~one.sample.ordinary)) for one in basket
        ):
            notes.append(
                f"{outliers:,} forecasts were touched by outliers, and count in a loss only if that"
                " favours ATR."
            )
        return notes


def _against(heading: str, rival: str, rows: Mapping[str, Mapping[str, Any]]) -> Section:
    lines = [["", OURS, rival, "ratio or difference (95%)", ""]]
    for key, row in rows.items():
        label, _, form, _ = MEASURES[key]
        sides = (_text(row[side], form) for side in ("ours", "theirs"))
        lines.append(
            [label, *sides, _interval(row), row["finding"] if row["low"] <= row["high"] else ""]
        )
    return Section(heading, lines)


def _book_section(book: BookScores) -> Section:
    realised = (f"{ratio:.2f}" for ratio in (book.realised_ours, book.realised_theirs))
    ratio = _interval(book._asdict() | {"measure": "volatility_loss"})
    lines = [
        ["", OURS, "RiskMetrics", "ratio (95%)", ""],
        ["Realised over target volatility", *realised, "", ""],
        ["Volatility error", f"{book.ours:.4f}", f"{book.theirs:.4f}", ratio, book.finding],
    ]
    return Section("The basket as one book", lines)


def _touch_rates(basket: Mapping[str, Scored]) -> pd.DataFrame:
    sides = (OURS, *PEERS)
    rates = [
        [pd.DataFrame(one.sample.touches(one.forecasts[side])).mean().tolist() for side in sides]
        for one in basket.values()
    ]
    tables = zip((BASKET, *basket), (np.mean(rates, axis=0).tolist(), *rates), strict=True)
    rows = [(name, side, *table[n]) for name, table in tables for n, side in enumerate(sides)]
    return pd.DataFrame(rows, columns=["series", "forecaster", *TOUCH_RATES])


def _interval(row: Mapping[str, Any]) -> str:
    measure = MEASURES[row["measure"]]
    form = ".3f" if measure.ratio else "+" + measure.form
    span = f" ({row['low']:{form}} to {row['high']:{form}})" if np.isfinite(row["low"]) else ""
    return _text(row["estimate"], form) + span


def _text(value: float, form: str) -> str:
    return format(value, form) if np.isfinite(value) else "unknown"


def _aligned(rows: list[list[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join(f"  {'  '.join(map(str.ljust, row, widths))}".rstrip() for row in rows)
