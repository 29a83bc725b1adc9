"""A freqtrade strategy whose stops and stakes come from nextbar. Bring your own entry rule.

    freqtrade backtesting --strategy NextbarStrategy --strategy-path examples
    freqtrade trade --strategy NextbarStrategy --strategy-path examples

A backtest needs no service. Trading needs one, with NEXTBAR_TOKEN and perhaps NEXTBAR_URL set.
docs/freqtrade.md says how to install it.
"""

import logging
import math
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from datetime import datetime, timedelta
from functools import wraps
from typing import Any

import pandas as pd
from freqtrade.enums import RunMode
from freqtrade.persistence import Trade
from freqtrade.strategy import IStrategy, stoploss_from_absolute, timeframe_to_seconds

import nextbar
from nextbar.client import Client, Portfolio, Risk, ServiceError, join

log = logging.getLogger(__name__)
logging.getLogger("httpx").setLevel(logging.WARNING)  # or it logs each request

CALENDAR = "24/7"
CANDLE_COLUMNS = ["date", "open", "high", "low", "close", "volume"]
EXITS_AT_OPEN = ("horizon", "exit_signal")
# freqtrade checks no stop while it waits for a reply, so it waits briefly and seldom.
TIMEOUT_SECONDS = 5
PAUSE_SECONDS = 15


def no_trade_on_error(callback: Callable[..., Any]) -> Callable[..., Any]:
    """After an exception, freqtrade would confirm the entry and use its default stake."""

    @wraps(callback)
    def guarded(*args: Any, **kwargs: Any) -> Any:
        try:
            return callback(*args, **kwargs)
        except Exception:
            log.exception("No trade, since %s failed", callback.__name__)
            return False

    return guarded


def room_for(pair: str, side: str, held: dict[str, float], book: Portfolio, limit: float) -> float:
    """The largest new position that leaves the book within `limit`, or no riskier than it is."""
    both = held | {pair: held.get(pair, 0) + (-1 if side == "short" else 1)}
    old, own, joint = (book.volatility(sizes) ** 2 for sizes in (held, {pair: 1}, both))
    shared = (joint - old - own) / 2  # a size x makes the variance old + 2 x shared + x² own
    return max(math.sqrt(shared**2 + own * max(limit**2 - old, 0)) - shared, 0) / own


class NextbarStrategy(IStrategy):
    INTERFACE_VERSION = 3
    timeframe = "5m"
    can_short = False  # futures only

    horizon = 20  # candles that the stop and the stake are for, and that a trade is held at most
    stop_probability = 0.05  # that the stop is touched within the horizon
    risk = 0.002  # equity's volatility over the horizon, from one trade at most
    book_risk = 0.004  # the same, from all open trades together
    futures_leverage = 1.0
    source = "push"  # freqtrade's own candles, or a source from which the service fetches them
    retrain_every: int | None = None  # candles, in backtests; None is nightly, as in the service

    stoploss = -0.3  # of the stake. A trade whose stop would lose more is not entered
    use_custom_stoploss = True
    order_types = {  # noqa: RUF012
        "entry": "limit",
        "exit": "limit",
        "stoploss": "market",  # the default, a limit order, may not fill in a fast market
        "stoploss_on_exchange": False,
    }
    startup_candle_count = 50  # the first forecast needs them
    process_only_new_candles = False  # or a forecast that comes a moment late would be missed

    # Replace these two rules with your own. They are placeholders, with no known edge.

    def populate_entry_trend(self, dataframe: pd.DataFrame, metadata: dict) -> pd.DataFrame:
        close, before = dataframe["close"], dataframe["close"].shift().rolling(20)
        dataframe["enter_long"] = (close > before.max()).astype(int)
        dataframe["enter_short"] = (close < before.min()).astype(int)
        return dataframe

    def populate_exit_trend(self, dataframe: pd.DataFrame, metadata: dict) -> pd.DataFrame:
        return dataframe

    # The rest serves any rule.

    def bot_start(self, **_: Any) -> None:
        if not 0 < self.book_risk < 1:
            raise ValueError(f"`book_risk` must be between 0 and 1, not {self.book_risk}")
        self.bar_length = self.timeframe.replace("w", "wk")
        self.planned_stops: dict[str, float] = {}
        self.live: LiveForecasts | None = None
        if self.dp.runmode in (RunMode.LIVE, RunMode.DRY_RUN):
            self.live = LiveForecasts(self.bar_length, self.horizon, self.source)

    def bot_loop_start(self, current_time: datetime, **_: Any) -> None:
        if self.live:
            trades = Trade.get_open_trades()
            for trade in trades:  # saves the stops of orders that have yet to fill
                self._stop_of(trade, current_time)
            self.live.keep_only({*self.dp.current_whitelist(), *(trade.pair for trade in trades)})

    def populate_indicators(self, dataframe: pd.DataFrame, metadata: dict) -> pd.DataFrame:
        """Adds the `nextbar_*` columns. Live, they are absent until the pair has a forecast."""
        candles = dataframe[CANDLE_COLUMNS]
        if self.live:
            rows = self.live.rows(metadata["pair"], candles)
        else:
            # Too few candles raise an error, which ends the backtest.
            rows = nextbar.replay(candles, symbol=metadata["pair"], **self._replay_options())
            # In a callback, freqtrade would only log a mistaken setting, and find no trades.
            Risk(rows).position_size(self.risk)
            Risk(rows).stop_price(self.stop_probability)
        return dataframe if rows is None else join(dataframe, rows, self.timeframe)

    def advise_all_indicators(self, data: dict[str, pd.DataFrame]) -> dict[str, pd.DataFrame]:
        """freqtrade calls this before a backtest, with all pairs' candles."""
        if not self.live:
            basket = {pair: candles[CANDLE_COLUMNS] for pair, candles in data.items()}
            self.matrices = nextbar.covariance(basket, **self._replay_options())
        return super().advise_all_indicators(data)

    def leverage(self, max_leverage: float, **_: Any) -> float:
        return min(self.futures_leverage, max_leverage)

    @no_trade_on_error
    def custom_stake_amount(
        self, pair: str, current_time: datetime, leverage: float, side: str, **_: Any
    ) -> float:
        """The stake is the margin: the position's value over the leverage. 0 means no trade."""
        forecast = self._forecast(pair, current_time)
        if forecast is None:
            log.info("No trade in %s: it has no current forecast", pair)
            return 0
        size = forecast.position_size(min(self.risk, self.book_risk), max_leverage=leverage).item()
        if math.isnan(size):
            return 0
        equity = self.wallets.get_total_stake_amount()
        if held := self._held(current_time, equity):
            book = self._book(pair, held)
            if book is None:
                log.info("No trade in %s: the book has no current covariance", pair)
                return 0
            size = min(size, room_for(pair, side, held, book, self.book_risk))
        return equity * size / leverage

    @no_trade_on_error
    def confirm_trade_entry(
        self, pair: str, rate: float, current_time: datetime, side: str, **_: Any
    ) -> bool:
        if self.live and not self.live.is_current(pair):
            log.info("No trade in %s: the service confirms no current forecast", pair)
            return False
        stop = self._forecast_stop(pair, current_time, side)
        leverage = 1 if self.config["trading_mode"] == "spot" else self.futures_leverage
        loss = stop and stoploss_from_absolute(stop, rate, side == "short", leverage)
        if not loss or loss > -self.stoploss:
            log.warning(
                "No trade in %s at %s: its stop, %s, is passed or beyond `stoploss`",
                *(pair, rate, stop),
            )
            return False
        self.planned_stops[pair] = stop
        return True

    def custom_stoploss(
        self,
        pair: str,
        trade: Trade,
        current_time: datetime,
        current_rate: float,
        current_profit: float,
        after_fill: bool,  # freqtrade calls this at the fill only if the argument is named
        **_: Any,
    ) -> float | None:
        """Moves freqtrade's stop to the trade's own. None leaves it where it is."""
        stop = self._stop_of(trade, current_time)
        if stop is None or (trade.stop_loss <= stop if trade.is_short else trade.stop_loss >= stop):
            return None
        distance = stoploss_from_absolute(stop, current_rate, trade.is_short, trade.leverage)
        return max(distance, 1e-9)  # a stop that is already passed gives 0, which freqtrade ignores

    def custom_exit(self, trade: Trade, current_time: datetime, **_: Any) -> str | None:
        longest = timedelta(seconds=self.horizon * timeframe_to_seconds(self.timeframe))
        return "horizon" if current_time - trade.open_date_utc >= longest else None

    def _replay_options(self) -> dict[str, Any]:
        return {
            "timeframe": self.bar_length,
            "calendar": CALENDAR,
            "horizon": self.horizon,
            "retrain_every": self.retrain_every,
        }

    def _last_candle(self, pair: str) -> pd.DataFrame:
        return self.dp.get_analyzed_dataframe(pair, self.timeframe)[0].tail(1)

    def _held(self, now: datetime, equity: float) -> dict[str, float]:
        """The open trades as signed shares of equity, at their last closes."""
        trades = list(Trade.get_open_trades())
        if not self.live:
            # A backtest has already closed those that this candle will stop, which no bot knows.
            closed = Trade.get_trades_proxy(is_open=False, close_date=now - timedelta(seconds=1))
            trades += [trade for trade in closed if trade.exit_reason not in EXITS_AT_OPEN]
        held: dict[str, float] = {}
        for trade in trades:
            amount = trade.stake_amount * trade.leverage / trade.open_rate  # even before the fill
            share = amount * self._last_candle(trade.pair)["close"].item() / equity
            held[trade.pair] = held.get(trade.pair, 0) + (-share if trade.is_short else share)
        return held

    def _book(self, pair: str, held: dict[str, float]) -> Portfolio | None:
        """As of the last closed candle."""
        if self.live:
            matrix = self.live.covariance(sorted({pair, *held}))
        else:
            matrix = self.matrices.loc[self._last_candle(pair)["date"].item()]
        return None if matrix is None else Portfolio(matrix)

    def _forecast(self, pair: str, now: datetime) -> Risk | None:
        """That of the last closed candle, unless it is missing or has expired."""
        last = self._last_candle(pair)
        current = "nextbar_expires_at" in last and (last["nextbar_expires_at"] > now).any()
        return Risk(last) if current else None

    def _forecast_stop(self, pair: str, now: datetime, side: str) -> float | None:
        forecast = self._forecast(pair, now)
        stop = forecast.stop_price(self.stop_probability, side).item() if forecast else math.nan
        return None if math.isnan(stop) else stop

    def _stop_of(self, trade: Trade, now: datetime) -> float | None:
        """Set once and kept in freqtrade's database, so that it outlives the bot and the service.

        A trade that this run did not plan takes the first forecast there is.
        """
        stop = trade.get_custom_data("nextbar_stop")
        if stop is None:
            stop = self.planned_stops.pop(trade.pair, None)
            stop = stop or self._forecast_stop(trade.pair, now, trade.trade_direction)
            if stop:
                trade.set_custom_data("nextbar_stop", float(stop))
        return stop


class LiveForecasts:
    """Keeps the service's watchlist and bars in step with the bot's, and holds the pairs' rows."""

    def __init__(self, timeframe: str, horizon: int, source: str) -> None:
        self.timeframe, self.horizon, self.source = timeframe, horizon, source
        self.service = Client(timeout=TIMEOUT_SECONDS)
        self.added: set[str] = set()
        self.sources: dict[str, str] = {}
        self.pushed_to: dict[str, pd.Timestamp] = {}
        self.histories: dict[str, pd.DataFrame] = {}
        self.paused_until = 0.0

    def rows(self, pair: str, candles: pd.DataFrame) -> pd.DataFrame | None:
        """The rows known for these candles, which freqtrade gives only once they have closed."""
        known, (first, last) = self.histories.get(pair), candles["date"].iloc[[0, -1]]
        newest = first if known is None else known["bar_time"].iloc[-1]
        if newest < last and not self._paused():
            with self._logging_failure(pair):
                self._send(pair, candles)
                rows = self.service.history(pair, self.timeframe, newest, horizon=self.horizon)
                if len(rows):
                    rows = pd.concat([known, rows]).drop_duplicates("bar_time")
                    self.histories[pair] = rows.tail(len(candles))
        return self.histories.get(pair)

    def is_current(self, pair: str) -> bool:
        """Whether the service answers now, with a row that has not expired."""
        if not self._paused():
            with self._logging_failure(pair):
                row = self.service.latest(pair, self.timeframe, horizon=self.horizon)
                return row is not None and row.status == "ok"
        return False

    def covariance(self, pairs: list[str]) -> pd.DataFrame | None:
        """None unless the service answers now, and no pair's row has expired."""
        if not self._paused():
            with suppress(nextbar.NextbarError), self._logging_failure(*pairs):
                return self.service.covariance(pairs, self.timeframe, horizon=self.horizon)
        return None

    def keep_only(self, pairs: set[str]) -> None:
        """Forgets the other pairs, and removes from the service those that this run added."""
        for pair in {*self.added, *self.sources, *self.histories} - pairs:
            self._start_over(pair)
            self.histories.pop(pair, None)
            if pair in self.added and not self._paused():
                with self._logging_failure(pair):
                    self.service.remove_series(pair, self.timeframe)
                if not self._paused():  # the service answered, so asking again is no use
                    self.added.remove(pair)

    def _send(self, pair: str, candles: pd.DataFrame) -> None:
        if pair not in self.sources:
            self.sources[pair] = self._add(pair)
        sent, last = self.pushed_to.get(pair), candles["date"].iloc[-1]
        if self.sources[pair] == "push" and sent != last:
            # The last one sent goes again, since the exchange may have corrected it.
            fresh = candles if sent is None else candles[candles["date"] >= sent]
            self.service.push(pair, self.timeframe, fresh)
            self.pushed_to[pair] = last

    def _add(self, pair: str) -> str:
        """Gives the series' source. One that the settings file lists is used as it stands."""
        try:
            self.service.add_series(
                pair, self.timeframe, source=self.source, calendar=CALENDAR, horizons=[self.horizon]
            )
        except ServiceError as error:
            for series in self.service.series() if error.status == 409 else []:
                if (series["symbol"], series["timeframe"]) == (pair, self.timeframe):
                    return series["source"]
            raise
        self.added.add(pair)
        return self.source

    def _start_over(self, pair: str) -> None:
        """The pair will be added and pushed anew, as a service that has lost it needs."""
        self.sources.pop(pair, None)
        self.pushed_to.pop(pair, None)

    def _paused(self) -> bool:
        return time.monotonic() < self.paused_until

    @contextmanager
    def _logging_failure(self, *pairs: str) -> Iterator[None]:
        try:
            yield
        except ServiceError as error:
            log.warning("%s: %s", ", ".join(pairs), error)
            for pair in pairs:
                self._start_over(pair)
            if error.passing:
                self.paused_until = time.monotonic() + PAUSE_SECONDS
