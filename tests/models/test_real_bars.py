"""Real histories with real accidents in them."""

import numpy as np
import pandas as pd
import pytest

import nextbar
from nextbar_models import LogReturns, ModelConfig
from pretraining import corpus
from tests.models.markets import DAY, pinball, walk
from tests.models.replaying import replayed
from tests.support.shared import DATA, needs_data

pytestmark = needs_data


def read(name):
    bars = pd.read_csv(DATA / "bars" / f"{name}.csv.gz")
    opens = pd.DatetimeIndex(pd.to_datetime(bars["time"], utc=True)).as_unit("s")
    wall = opens.tz_convert("UTC" if name.endswith("1d") else "America/New_York").tz_localize(None)
    previous = bars["close"].shift(fill_value=bars["open"][0])
    prices = np.log(bars[["open", "high", "low", "close"]].div(previous, axis=0))
    return LogReturns(opens.asi8, wall.asi8, prices, bars["volume"], np.empty((len(bars), 0)))


@pytest.mark.parametrize(("name", "step"), [("AAPL_1d", DAY), ("AAPLCFD_15m", 900)])
def test_an_unadjusted_split_does_not_spoil_the_forecasts_after_it(name, step):
    log_returns = read(name)
    split = int(log_returns.prices[:, 3].argmin())
    assert log_returns.prices[split, 3] < -1
    log_returns = log_returns[split - 3_000 : split + 300]
    adjusted = LogReturns(**vars(log_returns) | {"prices": log_returns.prices.copy()})
    adjusted.prices[3_000] -= adjusted.prices[3_000, 0]
    raw_loss, adjusted_loss = (
        pinball(
            walk(bars, ModelConfig(step), trainings=(2_900, 3_050))["quantiles"][3_000:-1],
            log_returns.prices[3_001:, 3],
        )
        for bars in (log_returns, adjusted)
    )
    assert raw_loss < 1.02 * adjusted_loss


def touch_rates(names, inverted):
    """How often the 20-bar 5% stops of longs and of shorts were touched, over all the series."""
    touches = []
    for name in names:
        if name in corpus.entries().index:
            found = corpus.bars_of(name)
            index = pd.to_datetime(found.time, unit="s", utc=True)
            bars = pd.DataFrame(found.values, index, ["open", "high", "low", "close", "volume"])
        else:
            bars = nextbar.read_bars(DATA / "bars" / f"{name}.csv.gz")
        if inverted:
            inverses = 1 / bars[["open", "low", "high", "close"]].to_numpy()
            bars[["open", "high", "low", "close"]] = inverses
        touches.append(replayed(bars)[["long_stopped", "short_stopped"]])
    return pd.concat(touches).mean().tolist()


COINS = [f"dukascopy:{coin}:1d" for coin in ("ADA", "BNB", "DOGE", "ETC", "ETH", "LINK")]


@pytest.mark.parametrize("inverted", [False, True])
@pytest.mark.parametrize("names", [["BTCUSD_1d", *COINS], ["SPY_1d"]], ids=["coins", "index"])
def test_daily_stops_hold_on_both_sides_whichever_tail_is_the_longer(names, inverted):
    rates = touch_rates(names, inverted)
    # These are whole histories, whose early years fall to models that had seen no such market.
    assert 0.035 < min(rates) <= max(rates) < 0.075, rates
