"""Run by freqtrade's own Python: loads the strategy, and analyses candles as the bot does."""

import json
import os
import sys
from pathlib import Path

import pandas as pd
from freqtrade.data.dataprovider import DataProvider
from freqtrade.enums import RunMode
from freqtrade.resolvers import StrategyResolver

config = {
    "strategy": "NextbarStrategy",
    "strategy_path": sys.argv[1],
    "user_data_dir": Path(),
    "runmode": RunMode.DRY_RUN,
}
candles = pd.read_csv(sys.argv[2], parse_dates=["time"], na_values=["nan"])
candles = candles.rename(columns={"time": "date"}).fillna({"volume": 0})
pair = {"pair": "BTC/USDT"}


def started():
    strategy = StrategyResolver.load_strategy(dict(config))
    strategy.dp = DataProvider(config, None)
    strategy.ft_bot_start()
    return strategy


strategy = started()
for table in (candles[:-2], candles[:-1], candles, candles):
    analysed = strategy._analyze_ticker_internal(table.copy(), pair)[299:]
os.environ["NEXTBAR_TOKEN"] = "refused"
when_down = started().analyze_ticker(candles.copy(), pair)
seen = {"q90": analysed["nextbar_q90"].tolist(), "entries": analysed["enter_long"].tolist()}
print(json.dumps(seen | {"entries_when_down": int(when_down["enter_long"].sum())}))
