"""A backtesting.py strategy that takes its stop, target and size from the forecasts.

    pip install backtesting
    python examples/sized_backtest.py SIM-TREND 5m

nextbar rarely gives a direction, so the strategy brings its own: a moving average. It shows the
plumbing, and is not meant to make money.
"""

import math
import sys

import pandas as pd
from backtesting import Backtest, Strategy

from nextbar.client import Client, Risk, join

HORIZON = 20  # bars for which a trade is held at most
STOP_PROBABILITY, TARGET_PROBABILITY = 0.10, 0.25
RISK = 0.01  # the volatility of equity over the horizon


class SizedTrend(Strategy):
    average_bars = 50

    def init(self) -> None:
        self.average = self.I(lambda: self.data.Close.s.rolling(self.average_bars).mean())

    def next(self) -> None:
        now = self.data
        for trade in self.trades:
            if len(now) - trade.entry_bar >= HORIZON:
                trade.close()
        if self.position:
            return
        side = "long" if now.Close[-1] > self.average[-1] else "short"
        size, stop, target = (now[name][-1] for name in ("size", f"{side}_stop", f"{side}_target"))
        if not math.isnan(size + stop + target):  # no forecast, no trade
            order = self.buy if side == "long" else self.sell
            order(size=size, sl=stop, tp=target)


def run(symbol: str, timeframe: str) -> pd.Series:
    with Client() as service:
        candles = service.bars(symbol, timeframe).rename(columns=str.title)
        history = service.history(symbol, timeframe, start=candles.index[0], horizon=HORIZON)
    data = join(candles, history, timeframe)
    risk = Risk(data)
    data["size"] = risk.position_size(RISK, max_leverage=0.95)  # 1 would mean one unit
    for side in ("long", "short"):
        data[f"{side}_stop"] = risk.stop_price(STOP_PROBABILITY, side)
        data[f"{side}_target"] = risk.target_price(TARGET_PROBABILITY, side)
    return Backtest(data, SizedTrend, cash=1e7, commission=1e-4, finalize_trades=True).run()


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    print(run(*sys.argv[1:]))
