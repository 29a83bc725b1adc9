"""A freqtrade strategy that pushes its exchange's candles to nextbar and trades the signal.

List each pair as a `push` series, as config/push.toml does. In freqtrade's environment, run
`pip install --no-deps PATH_TO_NEXTBAR` and set NEXTBAR_TOKEN, and NEXTBAR_URL if need be. Then:

    freqtrade trade --strategy NextbarStrategy --strategy-path examples
"""

import logging
from typing import Any

import pandas as pd
from freqtrade.enums import RunMode
from freqtrade.strategy import IStrategy

from nextbar.client import Client, ServiceError, join

log = logging.getLogger(__name__)


class NextbarStrategy(IStrategy):
    INTERFACE_VERSION = 3
    timeframe = "5m"
    stoploss = -0.05
    startup_candle_count = 300
    # Or a push that failed would not be tried again until the next candle.
    process_only_new_candles = False
    # A signal is for a whole candle, so one that is a tenth over is not entered.
    ignore_buying_expired_candle_after = 30

    def bot_start(self, **_: Any) -> None:
        self.histories: dict[str, pd.DataFrame] = {}

    def populate_indicators(self, dataframe: pd.DataFrame, metadata: dict) -> pd.DataFrame:
        pair = metadata["pair"]
        try:
            self._catch_up(pair, dataframe)
        except ServiceError as error:
            if self.dp.runmode not in (RunMode.LIVE, RunMode.DRY_RUN):
                raise  # a backtest with no forecasts would only mislead
            log.warning("%s stays flat: %s", pair, error)
        if pair not in self.histories:
            return dataframe.assign(nextbar_signal=0)
        return join(dataframe, self.histories[pair], self.timeframe)

    def populate_entry_trend(self, dataframe: pd.DataFrame, metadata: dict) -> pd.DataFrame:
        return dataframe.assign(enter_long=(dataframe["nextbar_signal"] > 0).astype(int))

    def populate_exit_trend(self, dataframe: pd.DataFrame, metadata: dict) -> pd.DataFrame:
        return dataframe.assign(exit_long=(dataframe["nextbar_signal"] <= 0).astype(int))

    def _catch_up(self, pair: str, candles: pd.DataFrame) -> None:
        """Pushes the candles that have no forecast yet. freqtrade gives only closed ones."""
        known = self.histories.get(pair)
        fresh = candles
        if known is not None and len(known):
            fresh = candles[candles["date"] > known["bar_time"].max()]
        if len(fresh):
            with Client(timeout=30) as service:
                service.push(pair, self.timeframe, fresh)
                self.histories[pair] = service.history(pair, self.timeframe, candles["date"].min())
