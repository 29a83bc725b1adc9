"""What is wrong or suspect in a series' data, with the dates."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd

from nextbar.bars import HIGH, LOW, Bars
from nextbar.clock import iso
from nextbar.ingest.sanity import jump_notes
from nextbar.research.dataset import Dataset
from nextbar.timeframes import DAY

_RUN_BARS = 20  # fewer in a row without a range are thin trading
_USUAL_EVERY = 60 * DAY  # a pause that comes this often is part of the market's hours
_MOST_HOLES = 5
_INPUT_SLACK_BARS = 5


class DataNote(NamedTuple):
    """A sentence with its dates. `start` and `end` are in seconds, if it is about one span."""

    kind: str
    text: str
    start: int | None = None
    end: int | None = None


def data_notes(dataset: Dataset) -> list[DataNote]:
    bars, intraday = dataset.bars, dataset.series.feed.timeframe.seconds < DAY
    jumps = jump_notes(bars, intraday=intraday)
    notes = [DataNote("jump", text) for text in jumps]
    for kind, text, start, end in (*_closes_only(bars), *_inputs(dataset), *_holes(bars)):
        dates = (
            iso(int(time))[: 16 if intraday else 10].replace("T", " ") for time in (start, end)
        )
        notes.append(
            DataNote(kind, text.replace("{span}", " to ".join(dates)), int(start), int(end))
        )
    return notes + [DataNote("file", text) for text in dataset.notes if text not in jumps]


def _closes_only(bars: Bars) -> Iterator[tuple[str, str, int, int]]:
    rangeless = pd.Series(bars.values[:, HIGH] == bars.values[:, LOW])
    edges = np.flatnonzero(np.diff(rangeless, prepend=False, append=False)).reshape(-1, 2)
    runs = [
        (a, b) for a, b in edges[edges[:, 1] - edges[:, 0] >= _RUN_BARS] if np.ptp(bars.close[a:b])
    ]
    if runs:
        text = (
            f"{sum(b - a for a, b in runs):,} bars from {{span}} have a close but no high or low."
            " A touch within such a bar cannot be seen, and they give no win over ATR."
        )
        yield "closes only", text, bars.time[runs[0][0]], bars.time[runs[-1][1] - 1]


def _inputs(dataset: Dataset) -> Iterator[tuple[str, str, int, int]]:
    own = dataset.bars.time
    for feed in dataset.series.inputs:
        time, name = dataset.reader.bars(feed).time, f"The input {feed.symbol}"
        slack = _INPUT_SLACK_BARS * max(feed.timeframe.seconds, DAY)
        if not len(time) or time[-1] < own[0] or time[0] > own[-1]:
            yield (
                "input",
                f"{name} has no bars from {{span}}, so it was never used.",
                own[0],
                own[-1],
            )
            continue
        if time[0] > own[0] + slack:
            yield "input", f"{name} starts late, and is missing from {{span}}.", own[0], time[0]
        if np.count_nonzero(own > time[-1] + feed.timeframe.seconds) > _INPUT_SLACK_BARS:
            yield "input", f"{name} ends early, and is missing from {{span}}.", time[-1], own[-1]


def _holes(bars: Bars) -> Iterator[tuple[str, str, int, int]]:
    """The longest of the pauses that last over half as long again as the usual ones."""
    pauses = np.diff(bars.time)
    longest = np.argsort(-pauses, kind="stable")
    usual = pauses[longest[min(1 + pauses.sum() // _USUAL_EVERY, len(pauses) // 2)]]
    holes = longest[pauses[longest] > 1.5 * usual]
    for at in sorted(holes[:_MOST_HOLES].tolist()):
        text = "The bars skip from {span}: the market was closed, or bars are missing."
        yield "hole", text, bars.time[at], bars.time[at + 1]
    if len(rest := holes[_MOST_HOLES:]):
        text = f"Shorter holes from {{span}}: {len(rest):,}."
        yield "hole", text, bars.time[int(rest.min())], bars.time[int(rest.max()) + 1]
