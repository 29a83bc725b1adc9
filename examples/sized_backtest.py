"""A backtesting.py strategy that takes its size from the bands and its stop from the height.

    pip install backtesting
    python examples/sized_backtest.py SIM-TREND 5m

nextbar rarely gives a direction, so the strategy brings its own: a moving average. It shows the
plumbing, and is not meant to make money.
"""

import math
import sys

import pandas as pd
from backtesting import Backtest, Strategy

from nextbar.client import Client, join


class SizedTrend(Strategy):
    average_bars = 50
    risk = 0.002  # the share of equity that a close at the edge of the 80% band would cost
    stop_heights = 2.0

    def init(self) -> None:
        self.average = self.I(lambda: self.data.Close.s.rolling(self.average_bars).mean())

    def next(self) -> None:
        close, now = self.data.Close[-1], self.data
        side = now.nextbar_signal[-1] or (1 if close > self.average[-1] else -1)
        if self.position.size * side < 0:
            self.position.close()
        half_band = (now.nextbar_q90[-1] - now.nextbar_q10[-1]) / 2
        if self.position or math.isnan(half_band):  # no forecast, no trade
            return
        # Around an auction the next bar may have almost no height, and yet move the close.
        reach = self.stop_heights * max(now.nextbar_expected_height[-1], half_band)
        order = self.buy if side > 0 else self.sell
        order(size=min(0.95, self.risk / half_band), sl=close * math.exp(-side * reach))


def run(symbol: str, timeframe: str) -> pd.Series:
    with Client() as service:
        candles = service.bars(symbol, timeframe).rename(columns=str.title)
        history = service.history(symbol, timeframe, start=candles.index[0])
    data = join(candles, history, timeframe)
    return Backtest(data, SizedTrend, cash=1e7, commission=1e-4, finalize_trades=True).run()


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    print(run(*sys.argv[1:]))
