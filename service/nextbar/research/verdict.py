"""Whether to switch from ATR, and whether the stops kept their promise, in sentences."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from nextbar.promise import Promise, check_promise
from nextbar.research.comparison import (
    AGAINST,
    BETTER,
    LOSSES,
    MEASURES,
    MIXED,
    OURS,
    UNCLEAR,
    WITHOUT,
    WORSE,
    Scored,
    overall,
)
from nextbar.research.scoring import ATR_FORMS
from nextbar_models import TOUCH_RATES

STOPS = {"long": "low_q05", "short": "high_q95"}
"""The 5% stop of each side."""
Rows = Mapping[str, Mapping[str, Any]]
"""Rows of an evaluation's table against one rival, by measure."""

_ADVICE = {BETTER: "Switch", WORSE: "Do not switch", MIXED: "Mixed", UNCLEAR: "No clear difference"}


@dataclass(frozen=True)
class Verdict:
    """One series, or the basket and its book, against the strongest form of ATR."""

    peer: str
    advice: str
    """A few words, with which the first sentence begins."""
    sentences: list[str]
    measures: Rows
    promises: dict[str, Promise]
    """Of the 5% stops, for `long` and `short`."""
    peer_promises: dict[str, Promise]

    @classmethod
    def of(cls, members: Sequence[Scored], rivals: Mapping[str, Rows]) -> "Verdict":
        peer = max(ATR_FORMS, key=lambda name: _strength(rivals[name]))
        rows, ours, theirs = rivals[peer], _promises(members, OURS), _promises(members, peer)
        advice = _ADVICE[overall({loss: rows[loss]["finding"] for loss in LOSSES})]
        if advice == "Switch":
            stops, sizes = (rows[loss]["finding"] == BETTER for loss in LOSSES)
            advice += "" if stops and sizes else " for stops" if stops else " for position sizes"
            if any(one.missed == "too_often" for one in ours.values()):
                advice += ", but the stops are too tight"
        if np.isnan(rows["stop_loss"]["low"]):
            advice = "No verdict"
            first = "too few bars with a high and a low can be compared with ATR"
        else:
            errors = ", and ".join(_error(loss, rows[loss]) for loss in LOSSES)
            first = f"against {peer}, the strongest of three forms of ATR, {errors}"
        sentences = [f"{advice}: {first}.", *_promise_sentences(ours, theirs, peer)]
        for key in ("risk_variation", "turnover", "net_return"):
            if (row := rows[key])["finding"] == WORSE:
                label, _, form, _ = MEASURES[key]
                figures = f"{row['ours']:{form}} against {row['theirs']:{form}}"
                sentences.append(f"{label} is worse than with {peer}: {figures}.")
        return cls(peer, advice, sentences, rows, ours, theirs)

    @property
    def missed(self) -> bool:
        return any(promise.missed for promise in self.promises.values())


def _strength(rows: Rows) -> tuple[int, float]:
    """The strongest peer leaves us the worst findings, and then has the lowest stop error."""
    words = [rows[loss]["finding"] for loss in LOSSES]
    return words.count(WORSE) - words.count(BETTER), rows["stop_loss"]["estimate"]


def _promises(members: Sequence[Scored], side: str) -> dict[str, Promise]:
    """Series may move together, so a basket counts as no more forecasts than its longest."""
    touches = [one.sample.touches(one.forecasts[side]) for one in members]
    counts = [int(np.isfinite(table[:, 0]).sum()) for table in touches]
    totals = np.sum([np.nansum(table, axis=0) for table in touches], axis=0)
    scaled = dict(zip(TOUCH_RATES, totals * (max(counts) / max(sum(counts), 1)), strict=True))
    horizon = members[0].sample.horizon
    return {
        name: check_promise(float(scaled[stop]), max(counts), horizon)
        for name, stop in STOPS.items()
    }


def _error(loss: str, row: Mapping[str, Any]) -> str:
    change, low, high = (row[name] - 1 for name in ("estimate", "low", "high"))
    size = f"is {abs(change):.1%} {'lower' if change < 0 else 'higher'}"
    if row["finding"] == UNCLEAR:
        size = "shows no clear difference"
    return f"{MEASURES[loss].label.lower()} {size} (95% interval: {low:+.1%} to {high:+.1%})"


def _promise_sentences(
    ours: dict[str, Promise], theirs: dict[str, Promise], peer: str
) -> list[str]:
    sentences = []
    for side, one in ours.items():
        if one.missed:
            beside = f"; {peer}'s, {rate:.1%}" if np.isfinite(rate := theirs[side].rate) else ""
            sentences.append(
                f"The 5% stops of {side}s missed their promise: they were touched"
                f" {one.missed.replace('_', ' ')}, {one.rate:.1%} of the time (95% interval:"
                f" {one.low:.1%} to {one.high:.1%}{beside})."
            )
    if sentences or np.isnan(ours["long"].rate):
        return sentences
    rates = " and ".join(f"{one.rate:.1%} of the time for {side}s" for side, one in ours.items())
    return [f"The 5% stops were touched {rates}, which is within chance of their promise."]


def sentence(rival: str, findings: Mapping[str, str]) -> str:
    """The verdict on one of the other rivals."""
    better, worse = (
        " and ".join(subject for loss, subject in LOSSES.items() if findings[loss] == word)
        for word in (BETTER, WORSE)
    )
    if rival.startswith(WITHOUT):
        effects = [f"helps with {better}"] * bool(better) + [f"harms {worse}"] * bool(worse)
        effect = " but ".join(effects) or "makes no clear difference"
        return f"The feature {rival.removeprefix(WITHOUT)} {effect}."
    name = {"constant": "a constant", AGAINST: "the other settings"}.get(rival, rival)
    if better:
        return f"Better than {name} on {better}{f', but worse on {worse}' if worse else ''}."
    return f"Worse than {name} on {worse}." if worse else f"No clear difference from {name}."
