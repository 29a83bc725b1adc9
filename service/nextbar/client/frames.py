"""Forecasts and candles as pandas tables. pandas is imported only when one is used."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias

from nextbar.client.row import HISTORY_FIELDS, NUMBERS
from nextbar.errors import NextbarError
from nextbar.schema import TIMES
from nextbar.tickers import one_ticker
from nextbar.timeframes import Timeframe

if TYPE_CHECKING:
    import pandas as pd

Candles: TypeAlias = "pd.DataFrame | Sequence[Mapping[str, Any] | Sequence[Any]]"
_TIME_COLUMNS = ("time", "date", "datetime", "timestamp")
_PRICES = ["open", "high", "low", "close"]


def join(
    candles: "pd.DataFrame",
    history: "pd.DataFrame",
    timeframe: str,
    *,
    horizon: int | None = None,
    closes: "pd.Series[pd.Timestamp] | pd.DatetimeIndex | None" = None,
    wait_seconds: float = 10,
    prefix: str = "nextbar_",
) -> "pd.DataFrame":
    """The candles, each with the forecast that a bot could act on when that candle closed.

    `candles` are labelled by their open, in the index or a `time` or `date` column, and
    `timeframe` is their length, such as "3m" or "1d". A candle that is one of the series' own
    bars gets the row made from that bar. Any other gets the last row issued by its close, unless
    that has expired. With no row the columns are NaN and the signal 0. Give `closes`, the
    instants at which the candles closed, if some closed early. `wait_seconds` is how long
    the bot would wait for the row of a bar that closes together with its candle.

    `horizon` picks one from a history that holds several. To have two side by side, join twice
    with another `prefix`.
    """
    import pandas as pd

    length = pd.Timedelta(timeframe.replace("wk", "w").replace("d", "D").replace("w", "W"))
    opens = _open_times(candles, daily=length >= pd.Timedelta(days=1))
    history = _of_horizon(history, horizon)
    rows = history.assign(**{name: _utc(history[name]) for name in TIMES})
    rows = rows.sort_values("bar_time", ignore_index=True)
    if len(rows[["symbol", "timeframe"]].drop_duplicates()) > 1:
        raise NextbarError("the history holds several series; join them one at a time")

    if rows.empty:
        chosen = pd.Index(rows["bar_time"]).get_indexer(opens)
    else:
        chosen = _in_force(
            rows, opens, length, None if closes is None else _utc(closes), wait_seconds
        )
    joined = rows.drop(columns=["symbol", "timeframe"]).reindex(chosen).set_axis(candles.index)
    joined["signal"] = joined["signal"].fillna(0).astype(int)
    joined = joined.add_prefix(prefix)
    return pd.concat([candles.drop(columns=joined.columns, errors="ignore"), joined], axis=1)


def history_frame(rows: Sequence[Mapping[str, Any]]) -> "pd.DataFrame":
    import pandas as pd

    frame = pd.DataFrame(list(rows), columns=HISTORY_FIELDS)
    frame = frame.astype(dict.fromkeys(NUMBERS, float) | {"signal": int, "horizon": int})
    return frame.assign(**{name: _utc(frame[name]) for name in TIMES})


def bars_frame(rows: Sequence[Mapping[str, Any]]) -> "pd.DataFrame":
    import pandas as pd

    times = _utc([row["time"] for row in rows]).rename("time")
    return pd.DataFrame(list(rows), times, [*_PRICES, "volume"], float)


def as_bars(bars: Candles, features: Sequence[str] = ()) -> Sequence[Mapping[str, Any]]:
    """Candles as the service takes them, whatever the case of a table's column names."""
    if isinstance(bars, Sequence):
        return [bar if isinstance(bar, Mapping) else _listed(bar, features) for bar in bars]
    frame = one_ticker(bars)[0]
    columns = {str(name).lower(): cells for name, cells in frame.items()}
    if missing := [name for name in (*_PRICES, *features) if name.lower() not in columns]:
        names = ", ".join(map(str, frame.columns))
        raise NextbarError(f"the bars have no column {', '.join(missing)}, only {names}")
    keys = [name for name in (*_PRICES, "volume", *features) if name.lower() in columns]
    values = [_numbers(columns[key.lower()]) for key in keys]
    stamps = _stamps(frame, epochs=True)
    if stamps.hasnans:
        raise NextbarError(f"the bars have no time in row {stamps.isna().argmax()}")
    return [
        {"time": time.isoformat(), **dict(zip(keys, row, strict=True))}
        for time, *row in sorted(zip(stamps, *values, strict=True), key=lambda row: row[0])
        if any(price is not None for price in row[: len(_PRICES)])  # yfinance leaves empty rows
    ]


def _listed(candle: Sequence[Any], features: Sequence[str]) -> Mapping[str, Any]:
    """A candle as ccxt lists it, with any features after its volume."""
    keys = ["time", *_PRICES, "volume", *features]
    if len(candle) < len(keys):
        raise NextbarError(f"a candle in a list needs {', '.join(keys)}; got {candle!r}")
    return {key: None if cell != cell else cell for key, cell in zip(keys, candle, strict=False)}


def _numbers(cells: "pd.Series[Any]") -> list[float | None]:
    try:
        numbers = cells.dropna().astype(float).tolist()
    except (TypeError, ValueError) as error:
        raise NextbarError(f"the column {cells.name} must hold numbers: {error}") from None
    known = iter(numbers)
    return [None if missing else next(known) for missing in cells.isna()]


def _of_horizon(history: "pd.DataFrame", horizon: int | None) -> "pd.DataFrame":
    """One horizon's rows. Those saved before there were horizons are for the next bar."""
    added = history.reindex(columns=["horizon", "ends_at"])
    history = history.assign(
        horizon=added["horizon"].fillna(1).astype(int),
        ends_at=added["ends_at"]
        .astype(object)
        .where(added["ends_at"].notna(), history["expires_at"]),
    )
    held = sorted(set(history["horizon"]))
    listed = ", ".join(map(str, held))
    if horizon is None:
        if len(held) > 1:
            raise NextbarError(f"the history holds the horizons {listed}; pick one with `horizon=`")
        return history
    if held and horizon not in held:
        raise NextbarError(f"the history has no horizon {horizon!r}, only {listed}")
    return history[history["horizon"] == horizon]


def _in_force(
    rows: "pd.DataFrame",
    opens: "pd.DatetimeIndex",
    length: "pd.Timedelta",
    closes: "pd.DatetimeIndex | None",
    wait_seconds: float,
) -> Any:
    """For each candle, the number of its row, or -1."""
    import numpy as np
    import pandas as pd

    alike = Timeframe(rows["timeframe"][0]).seconds == length.total_seconds()
    own = pd.Index(rows["bar_time"]).get_indexer(opens) if alike else np.full(len(opens), -1)
    if closes is None and length.days:
        if alike:
            return own
        raise NextbarError("a daily candle's date does not say when it closed; give `closes`")
    closes = opens + length if closes is None else closes
    # A row that came moments after its bar closed is one that a bot would have waited for.
    issued, target = rows["issued_at"], rows["target_time"]
    prompt = (issued > target) & (issued <= target + pd.Timedelta(seconds=wait_seconds))
    known = issued.mask(prompt, target).cummax()
    last = pd.DatetimeIndex(known).searchsorted(closes, "right") - 1
    current = (last >= 0) & (pd.DatetimeIndex(rows["expires_at"])[last] > closes)
    return np.where(own >= 0, own, np.where(current, last, -1))


def _open_times(candles: "pd.DataFrame", *, daily: bool) -> "pd.DatetimeIndex":
    stamps = _stamps(candles)
    if daily:
        return _utc(stamps.tz_localize(None).normalize())
    if stamps.tz is None:
        raise NextbarError("the candles' times have no zone; give them one with tz_localize")
    return _utc(stamps)


def _stamps(candles: "pd.DataFrame", *, epochs: bool = False) -> "pd.DatetimeIndex":
    import pandas as pd

    if isinstance(candles.index, pd.DatetimeIndex):
        return candles.index
    named = [cells for name, cells in candles.items() if str(name).lower() in _TIME_COLUMNS]
    for cells in named:
        if not pd.api.types.is_numeric_dtype(cells):
            return pd.DatetimeIndex(pd.to_datetime(cells, format="ISO8601"))
    if epochs and named and 1e8 < named[0].max() < 1e13:
        seconds = named[0] // (1000 if named[0].max() > 1e11 else 1)
        return pd.DatetimeIndex(pd.to_datetime(seconds, unit="s", utc=True))
    raise NextbarError("the candles need datetimes, in their index or a `time` or `date` column")


def _utc(times: Any) -> "pd.DatetimeIndex":
    import pandas as pd

    return pd.DatetimeIndex(pd.to_datetime(times, utc=True, format="ISO8601")).as_unit("us")
