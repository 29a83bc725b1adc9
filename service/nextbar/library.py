"""The commands `bars`, `replay` and `evaluate` as functions of DataFrames.

Keywords are the commands' options. A frame that is handed in is never changed, and whatever is
wrong with it raises the command's `NextbarError`.
"""

from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime
from os import PathLike
from pathlib import Path
from typing import Any, Literal, TypedDict, Unpack, cast

import pandas as pd

from nextbar.bars import COLUMNS
from nextbar.errors import NextbarError
from nextbar.research.basket import Basket, instants, load_basket, replay_basket, run_evaluation
from nextbar.research.book import check_timeframes, covariance_frame
from nextbar.research.dataset import Dataset, load_dataset
from nextbar.research.evaluation import Evaluation
from nextbar.research.history import Frame, What, fields_of, load_bars
from nextbar.timeframes import Timeframe

File = str | PathLike[str]
BarsLike = pd.DataFrame | File
"""A frame of bars, a file of them, a Yahoo symbol, or source:symbol."""
BasketLike = Mapping[str, BarsLike] | Sequence[BarsLike] | BarsLike

QUIET_SECONDS = 2.0  # shorter work shows no progress


class ReadOptions(TypedDict, total=False):
    """How to read bars. `symbol` names a frame, and picks its `[[series]]` from `config`."""

    timeframe: str | None
    timezone: str | None
    calendar: str | None
    stamps: Literal["open", "close"] | None
    dates: Literal["dmy", "mdy"] | None
    decimal: Literal["point", "comma"] | None
    columns: Mapping[str, str] | None
    features: Sequence[str] | None
    symbol: str | None
    config: File | None


class SeriesOptions(ReadOptions, total=False):
    """How to forecast them. `inputs` is the commands' `--with`."""

    inputs: Sequence[BarsLike]
    with_timezone: str | None
    with_stamps: Literal["open", "close"] | None
    with_delay: int
    seed: int | None
    cost_bps: float | None
    window: int | None
    layers: Sequence[int] | None


def read_bars(bars: BarsLike, **options: Unpack[ReadOptions]) -> pd.DataFrame:
    """Checked bars with their named features, indexed by their open in UTC.

    Daily and weekly bars have their date at 00:00Z.
    """
    what = _what(bars, options.get("symbol"))
    found = load_bars(what, **_flags(options))
    frame = pd.DataFrame(found.values, instants(found.time).rename("time"), COLUMNS)
    frame = frame.assign(**found.features)
    frame.attrs["symbol"] = fields_of(what)["symbol"]
    return frame


def replay(
    bars: BasketLike,
    *,
    horizon: int | Iterable[int] = 1,
    retrain_every: int | None = None,
    live_from: datetime | str | None = None,
    out: File | None = None,
    report: File | None = None,
    **options: Unpack[SeriesOptions],
) -> pd.DataFrame:
    """The rows that the service would have issued, one for each bar from the 50th on.

    Those of a basket, or of several horizons, are told apart by `symbol` and `horizon`.
    """
    horizons = list(dict.fromkeys(horizon)) if isinstance(horizon, Iterable) else [horizon]
    if not horizons:
        raise NextbarError("the list of horizons is empty; give at least one")
    return replay_basket(
        load_basket(_whats(bars, options), lambda what: _dataset(what, horizons, options)),
        horizons,
        retrain_every=_bar_count(retrain_every),
        live_from=_seconds(live_from),
        out=Path(out) if out else None,
        report=Path(report) if report else None,
        quiet_seconds=QUIET_SECONDS,
    )


def covariance(
    basket: BasketLike,
    horizon: int = 20,
    *,
    retrain_every: int | None = None,
    live_from: datetime | str | None = None,
    **options: Unpack[SeriesOptions],
) -> pd.DataFrame:
    """The matrices that the service would have given, indexed by `bar_time` and symbol.

    A symbol's row and column are NaN before its first forecast, and once its bars have ended.
    """
    if isinstance(horizon, Iterable):
        raise NextbarError(f"horizon = {horizon!r}: a covariance is of one horizon")
    datasets = load_basket(_whats(basket, options), lambda what: _dataset(what, horizon, options))
    check_timeframes(datasets)
    rows = replay_basket(
        datasets,
        [horizon],
        retrain_every=_bar_count(retrain_every),
        live_from=_seconds(live_from),
        quiet_seconds=QUIET_SECONDS,
    )
    return covariance_frame(datasets, rows)


def evaluate(
    basket: BasketLike,
    *,
    horizon: int = 1,
    against: File | SeriesOptions | None = None,
    retrain_every: int | None = None,
    report: File | None = None,
    **options: Unpack[SeriesOptions],
) -> Evaluation:
    """Stops and position sizes beside those from ATR, EWMA and a constant, with a verdict.

    `against` is a settings file, or keywords that differ from these, to compare on the same bars.
    """
    return run_evaluation(
        _whats(basket, options),
        lambda what, **instead: _dataset(what, horizon, {**options, **instead}),
        {"config": against} if isinstance(against, str | PathLike) else against,
        horizon=horizon,
        retrain_every=_bar_count(retrain_every),
        report=Path(report) if report else None,
        quiet_seconds=QUIET_SECONDS,
    )


def _whats(basket: BasketLike, options: Mapping[str, Any]) -> Basket:
    if isinstance(basket, Mapping):
        return {str(name): _what(bars, str(name)) for name, bars in basket.items()}
    return [_what(bars, options.get("symbol")) for bars in _listed(basket)]


def _dataset(what: What, horizon: int | list[int], options: Mapping[str, Any]) -> Dataset:
    flags = _flags(options)
    inputs = flags.pop("inputs", ())
    return load_dataset(
        what,
        extra=tuple(_what(item, f"input {n}") for n, item in enumerate(_listed(inputs), 1)),
        extra_timezone=flags.pop("with_timezone", None),
        extra_stamps=flags.pop("with_stamps", None),
        extra_delay=flags.pop("with_delay", 0),
        horizon=horizon,
        **flags,
    )


def _flags(options: Mapping[str, Any]) -> dict[str, Any]:
    flags = {name: value for name, value in options.items() if value is not None}
    if "config" in flags:
        flags["config"] = Path(flags["config"])
    if "features" in flags:
        flags["features"] = _listed(flags["features"])
    if (timeframe := flags.get("timeframe")) is not None:
        if timeframe not in list(Timeframe):
            raise NextbarError(f"timeframe = {timeframe!r}: expected one of {', '.join(Timeframe)}")
        flags["timeframe"] = Timeframe(timeframe)
    flags.pop("symbol", None)
    return flags


def _what(bars: BarsLike, symbol: str | None) -> What:
    if hasattr(type(bars), "to_pandas"):  # of polars or Arrow
        bars = cast("Any", bars).to_pandas()
    if isinstance(bars, pd.Series):  # closes alone, as an input
        bars = bars.to_frame("close")
    if isinstance(bars, pd.DataFrame):
        return Frame(symbol or str(bars.attrs.get("symbol", "DataFrame")), bars)
    if not isinstance(bars, str | PathLike):
        kind = f"{type(bars).__module__}.{type(bars).__name__}".removeprefix("builtins.")
        raise NextbarError(f"expected a DataFrame, a file or a symbol, not {kind}")
    return bars if isinstance(bars, str) else f"file:{Path(bars)}"


def _listed(items: Any) -> list[Any]:
    """One name or frame counts as a list of one, and not of its letters or columns."""
    single = isinstance(items, str | PathLike | pd.DataFrame | pd.Series)
    single |= hasattr(items, "to_pandas")
    return list(items) if isinstance(items, Iterable) and not single else [items]


def _bar_count(retrain_every: int | None) -> int | None:
    if retrain_every is not None and not (isinstance(retrain_every, int) and retrain_every > 0):
        raise NextbarError(f"retrain_every = {retrain_every!r}: expected a number of bars from 1")
    return retrain_every


def _seconds(time: datetime | str | None) -> int | None:
    return None if time is None else int(pd.to_datetime(time, utc=True).timestamp())
