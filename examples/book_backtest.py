"""A trend follower's book, from frames of daily bars to an equity curve.

    python examples/book_backtest.py                     # simulated bars
    python examples/book_backtest.py spy.csv gld.csv     # your own

The direction is a placeholder with no known edge. nextbar gives the sizes. Every order fills at the
close that it was worked out from, so markets that close at different hours need more care.
"""

import sys

import numpy as np
import pandas as pd

import nextbar
from nextbar.client import Portfolio

HORIZON, TREND_BARS, BARS_A_YEAR = 20, 100, 252
TARGET = 0.10  # the book's volatility over a year
COST = 0.0005  # of what is traded


def simulated_frames(count: int = 1_000) -> dict[str, pd.DataFrame]:
    """Four markets of different volatility, which partly move together."""
    random, days = np.random.default_rng(1), pd.bdate_range("2020-01-01", periods=count, tz="UTC")
    shared, frames = random.normal(size=(count, 16)), {}
    for symbol, size in {"STOCKS": 0.01, "BONDS": 0.004, "GOLD": 0.008, "OIL": 0.02}.items():
        ticks = size / 4 * (0.7 * shared + 0.7 * random.normal(size=shared.shape))
        path = 100 * np.exp(ticks.cumsum().reshape(ticks.shape))
        prices = {"open": path[:, 0], "high": path.max(1), "low": path.min(1), "close": path[:, -1]}
        frames[f"SIM-{symbol}"] = pd.DataFrame(prices, days)
    return frames


def equity_curve(frames: dict[str, pd.DataFrame]) -> pd.Series:
    matrices = nextbar.covariance(frames, horizon=HORIZON, retrain_every=500)
    closes = pd.DataFrame({symbol: bars["close"] for symbol, bars in frames.items()}).dropna()
    returns, trends = closes.pct_change(), np.sign(closes.diff(TREND_BARS)).dropna()
    risk = TARGET * (HORIZON / BARS_A_YEAR) ** 0.5
    held, growth = pd.Series(0.0, closes.columns), {}
    for day, trend in trends.iterrows():
        gain = held @ returns.loc[day]
        held = held * (1 + returns.loc[day]) / (1 + gain)
        sizes = Portfolio(matrices.loc[day]).sizes(trend, risk, held=held, max_leverage=4)
        growth[day], held = (1 + gain) * (1 - COST * (sizes - held).abs().sum()), sizes
    return pd.Series(growth, name="equity").cumprod()


if __name__ == "__main__":
    frames = {name: nextbar.read_bars(name) for name in sys.argv[1:]}
    print("Your bars" if frames else "Simulated bars: no price here is real")
    equity = equity_curve(frames or simulated_frames())
    print(equity.resample("QE").last().round(3).to_string())
    volatility = equity.pct_change().std() * BARS_A_YEAR**0.5
    print(f"Volatility: {volatility:.1%} a year, for a target of {TARGET:.0%}")
