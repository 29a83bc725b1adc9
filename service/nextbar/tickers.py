"""The tickers in a DataFrame's columns, for the reader and the client alike."""

from typing import TYPE_CHECKING

from nextbar.errors import NextbarError

if TYPE_CHECKING:
    import pandas as pd


def one_ticker(frame: "pd.DataFrame") -> "tuple[pd.DataFrame, str | None]":
    """The frame without the level of tickers that `yfinance.download` gives it, and the ticker."""
    if frame.columns.nlevels != 2:
        return frame, None
    level = int("close" in map(str.lower, map(str, frame.columns.get_level_values(0))))
    # A column that the user added has an empty second level.
    tickers = list(dict.fromkeys(str(pair[level]) for pair in frame.columns if pair[1] != ""))
    if len(tickers) > 1:
        pick = f"frame.xs({tickers[0]!r}, axis=1, level={level})"
        raise NextbarError(f"the DataFrame mixes {', '.join(tickers)}. Pass one, as in {pick}.")
    names = [pair[1 - level] or pair[0] for pair in frame.columns]
    return frame.set_axis(names, axis=1), next(iter(tickers), None)
