"""freqtrade's own commands on the example strategy. test_freqtrade.py runs these in isolation."""

import json
import math
import os
import socket
import sqlite3
import subprocess
import time
import zipfile
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

import pandas as pd
import pytest

import nextbar
from nextbar.client import Client, Portfolio
from nextbar.sources.simulated import simulated_bars
from nextbar.timeframes import Timeframe
from tests.deployment.freqtrade_exchange import COINS, TICK, as_candles, running_exchange
from tests.support.running import TOKEN, environment, eventually, started

EXAMPLE = Path(__file__).parents[2] / "examples" / "freqtrade_strategy.py"
COLUMNS = ["date", "open", "high", "low", "close", "volume"]
WALLET, RISK = 10_000, 0.002
VARIANTS = """

class Leveraged(NextbarStrategy):
    can_short = True
    futures_leverage = 3.0
    stop_probability = 0.25


class Eager(NextbarStrategy):
    @property
    def book_risk(self):  # ETH's stake is cut, and yet there is room for SOL's
        return 0.0024 if len(Trade.get_open_trades()) < 2 else 0.01

    def populate_entry_trend(self, dataframe, metadata):
        if metadata["pair"] == "DOT/USDT":  # so that working out its stake raises an exception
            dataframe = dataframe.drop(columns="nextbar_volatility", errors="ignore")
        return dataframe.assign(enter_long=1)


class Crowded(NextbarStrategy):
    book_risk = 0.0022
    stop_probability = 0.25


class Mistaken(NextbarStrategy):
    risk = 2
"""


class Bot:
    """A freqtrade folder, with the example and its variants, set up for the stand-in exchange."""

    def __init__(self, folder, exchange):
        self.folder, self.exchange = folder, exchange
        (folder / "user_data" / "strategies").mkdir(parents=True)
        (folder / "user_data/strategies/example.py").write_text(EXAMPLE.read_text() + VARIANTS)

    def command(self, *arguments, pairs=("BTC/USDT",), **more):
        futures = more.get("trading_mode") == "futures"
        urls = {"public": "/api/v3", "fapiPublic": "/fapi/v1"}
        pricing = {"price_side": "other", "use_order_book": True, "order_book_top": 1}
        config = {
            "dry_run": True,
            "dry_run_wallet": WALLET,
            "tradable_balance_ratio": 1,
            "stake_currency": "USDT",
            "stake_amount": 77,
            "max_open_trades": 5,
            "entry_pricing": pricing,
            "exit_pricing": pricing,
            "dataformat_ohlcv": "json",
            "pairlists": [{"method": "StaticPairList"}],
            "exchange": {
                "name": "binance" if futures else "binanceus",
                "pair_whitelist": pairs,
                "enable_ws": False,
                "ccxt_config": {
                    "enableRateLimit": False,
                    "urls": {"api": {key: self.exchange.url + path for key, path in urls.items()}},
                    "options": {"fetchMarkets": {"types": ["linear" if futures else "spot"]}},
                },
            },
        }
        (self.folder / "config.json").write_text(json.dumps(config | more))
        return [os.environ["FREQTRADE"], *arguments, "--config", "config.json"]

    def options(self, **variables):
        """freqtrade imports the nextbar that is installed beside it, and wraps no log line."""
        variables = environment(PYTHONPATH="", COLUMNS="400", **variables)
        return {"cwd": self.folder, "env": variables, "text": True}

    def run(self, *arguments, **config):
        command = self.command(*arguments, "--datadir", "data", **config)
        done = subprocess.run(command, **self.options(), capture_output=True, timeout=600)
        print(done.stdout, done.stderr)
        return done

    def store(self, name, candles):
        path = self.folder / "data" / f"{name}.json"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(candles))

    def backtest(self, strategy, **config):
        assert self.run("backtesting", "--strategy", strategy, **config).returncode == 0
        [path] = (self.folder / "user_data" / "backtest_results").glob("*.zip")
        with zipfile.ZipFile(path) as archive:
            return json.loads(archive.read(f"{path.stem}.json"))["strategy"][strategy]["trades"]

    def list_coins(self, *coins):
        draft = self.folder / "draft.json"
        draft.write_text(json.dumps({"pairs": [f"{coin}/USDT" for coin in coins]}))
        draft.replace(self.folder / "pairs.json")

    @contextmanager
    def trading(self, url):
        """Runs `trade` with a dry run, and ends it as a crash would."""
        pairlist = {"pairlist_url": "file:///pairs.json", "refresh_period": 1, "number_assets": 9}
        command = self.command(
            *("trade", "--strategy", "Eager", "--db-url", "sqlite:///trades.db"),
            timeframe="1m",
            initial_state="running",
            internals={"process_throttle_secs": 1},
            pairlists=[{"method": "RemotePairList", **pairlist}],
        )
        options = self.options(NEXTBAR_URL=url, NEXTBAR_TOKEN=TOKEN)
        with (
            (self.folder / "bot.log").open("w") as log,
            subprocess.Popen(command, **options, stderr=log) as self.process,
        ):
            try:
                self.logs("Bot heartbeat")
                yield
            finally:
                self.process.kill()
                print((self.folder / "bot.log").read_text())

    def waits_for(self, holds):
        def check():
            assert self.process.poll() is None
            time.sleep(0.1)
            return holds()

        return eventually(check, 150)

    def logs(self, text):
        self.waits_for(lambda: text in (self.folder / "bot.log").read_text())

    def trades(self, where="1"):
        with closing(sqlite3.connect(self.folder / "trades.db")) as database:
            database.row_factory = sqlite3.Row
            return [dict(row) for row in database.execute(f"SELECT * FROM trades WHERE {where}")]

    def first_trade(self, coin, where):
        return self.waits_for(lambda: self.trades(f"base_currency = '{coin}' AND {where}"))[0]


@pytest.fixture
def bot(tmp_path):
    assert [name for _, name in socket.if_nameindex() if is_up(name)] == ["lo"]
    with running_exchange() as exchange:
        yield Bot(tmp_path, exchange)


def is_up(interface):
    return bool(subprocess.check_output(["ip", "link", "show", "dev", interface, "up"]))


def history(count=900):
    return as_candles(simulated_bars(count, Timeframe.M5, volatility=0.003))


def check_backtest(trades, candles, stop_fields, leverage):
    """Each trade against the row of the candle before its entry."""
    frame = pd.DataFrame(candles, columns=COLUMNS)
    frame["date"] = pd.to_datetime(frame["date"], unit="ms", utc=True)
    rows = nextbar.replay(frame, calendar="24/7", horizon=20).set_index("target_time")
    equity = WALLET
    for trade in trades:
        row = rows.loc[pd.Timestamp(trade["open_date"])]
        stop = row["close"] * math.exp(row[stop_fields[trade["is_short"]]])
        assert trade["leverage"] == leverage
        value = trade["amount"] * trade["open_rate"]
        assert value == pytest.approx(equity * RISK / row["volatility"], rel=1e-3)
        assert trade["stop_loss_abs"] == pytest.approx(stop, abs=2 * TICK)
        if trade["exit_reason"] == "stop_loss":
            assert trade["close_rate"] == pytest.approx(stop, abs=2 * TICK)
        elif trade["exit_reason"] != "force_exit":
            assert (trade["exit_reason"], trade["trade_duration"]) == ("horizon", 100)
        equity += trade["profit_abs"]
    return {(trade["is_short"], trade["exit_reason"]) for trade in trades}


def test_a_spot_backtest_has_our_stakes_and_stops(bot):
    bot.store("BTC_USDT-5m", candles := history(4_000))
    exits = check_backtest(bot.backtest("NextbarStrategy"), candles, ["low_q05"], 1)
    assert exits >= {(False, "stop_loss"), (False, "horizon")}


def test_so_has_one_with_shorts_and_leverage(bot):
    bot.store("futures/BTC_USDT_USDT-5m-futures", candles := history())
    bot.store("futures/BTC_USDT_USDT-1h-mark", candles[::12])
    bot.store("futures/BTC_USDT_USDT-1h-funding_rate", [[c[0], *[0] * 5] for c in candles[::96]])
    futures = {"trading_mode": "futures", "margin_mode": "isolated", "pairs": ["BTC/USDT:USDT"]}
    trades = bot.backtest("Leveraged", **futures)
    exits = check_backtest(trades, candles, ["low_q25", "high_q75"], 3)
    assert exits >= {(False, "stop_loss"), (True, "stop_loss")}


def test_a_backtest_sizes_a_trade_with_the_open_ones_in_view(bot):
    frames = {}
    for seed, pair in enumerate(["BTC/USDT", "ETH/USDT", "SOL/USDT"]):
        candles = as_candles(simulated_bars(900, Timeframe.M5, seed=seed, volatility=0.003))
        bot.store(f"{pair.replace('/', '_')}-5m", candles)
        frame = pd.DataFrame(candles, columns=COLUMNS)
        frames[pair] = frame.set_index(pd.to_datetime(frame.pop("date"), unit="ms", utc=True))
    trades = pd.DataFrame(bot.backtest("Crowded", pairs=list(frames)))
    opened, closed = (pd.to_datetime(trades[name]) for name in ("open_date", "close_date"))
    matrices, capped = nextbar.covariance(frames, calendar="24/7"), 0
    for now, new in trades.groupby(opened):
        before = now - pd.Timedelta("5min")
        stopped_later = (closed == now) & (trades["exit_reason"] != "horizon")
        held = trades[(opened <= now) & ((closed > now) | stopped_later)]
        equity = WALLET + trades["profit_abs"][closed < now].sum()
        closes = [frames[pair]["close"][before] for pair in held["pair"]]
        sizes = (held["amount"] * closes / equity).groupby(held["pair"]).sum()
        book = Portfolio(matrices.loc[before])
        own = min(book.volatility({pair: sizes[pair]}) for pair in new["pair"])
        old = book.volatility(sizes.drop(new["pair"]))
        if old > 0.0022:  # only a hedge may join
            assert book.volatility(sizes) <= old * (1 + 1e-6)
            continue
        assert book.volatility(sizes) < 0.0022 * 1.01
        if own < RISK * 0.99:
            assert book.volatility(sizes) == pytest.approx(0.0022, rel=0.01)
            capped += 1
    assert capped >= 10


def test_one_pair_with_too_little_history_fails_the_backtest(bot):
    bot.store("BTC_USDT-5m", history(400))
    bot.store("ETH_USDT-5m", history(400)[360:])
    done = bot.run("backtesting", "--strategy", "NextbarStrategy", pairs=["BTC/USDT", "ETH/USDT"])
    assert done.returncode != 0
    assert "ETH/USDT has 40 closed bars" in done.stderr


def test_a_mistaken_setting_fails_the_backtest(bot):
    bot.store("BTC_USDT-5m", history(400))
    done = bot.run("backtesting", "--strategy", "Mistaken")
    assert done.returncode != 0
    assert "`risk` must be" in done.stderr


def test_lookahead_analysis_finds_nothing(bot):
    bot.store("BTC_USDT-5m", history())
    done = bot.run(
        *("lookahead-analysis", "--strategy", "NextbarStrategy"),
        *("--timerange", "20200102-20200105"),
        *("--minimum-trade-amount", "5", "--targeted-trade-amount", "8"),
        *("--lookahead-analysis-exportfilename", "found.csv"),
    )
    assert done.returncode == 0
    [found] = pd.read_csv(bot.folder / "found.csv", keep_default_na=False).to_dict("records")
    assert found["total_signals"] == 8
    assert (found["has_bias"], found["biased_indicators"]) == (False, "")


def check_entry(trade, service, equity, held):
    rows = service.history(trade["pair"], "1m", horizon=20)
    # An order can be placed in one minute and recorded in the next.
    opened = pd.Timestamp(trade["open_date"], tz="UTC")
    rows = rows[rows["target_time"] <= opened].tail(2)
    stops = rows["close"] * rows["low_q05"].map(math.exp)
    [volatility] = rows["volatility"][(stops - trade["stop_loss"]).abs() < 2 * TICK]
    if not held:
        assert trade["stake_amount"] == pytest.approx(equity * RISK / volatility, rel=2e-3)
        return
    sizes = {one["pair"]: one["stake_amount"] / equity for one in (*held, trade)}
    book = Portfolio(service.covariance(list(sizes), "1m"))
    assert book.volatility(sizes) == pytest.approx(0.0024, rel=0.05)  # a candle may have closed


def test_a_dry_run_follows_the_pairlist_and_keeps_its_stops(bot):
    minute, exchange = int(time.time()) // 60 * 60, bot.exchange
    # Minutes of candles before and after now. XRP is too young, and ADA's forecast has expired.
    spans = dict.fromkeys(COINS, (400, 30)) | {"XRP": (19, 30), "ADA": (400, -2)}
    for seed, (coin, (past, ahead)) in enumerate(spans.items()):
        bars = simulated_bars(past + ahead, Timeframe.M1, seed=seed, start=minute - 60 * past)
        exchange.candles[coin] = as_candles(bars)
    settings = bot.folder / "nextbar.toml"
    settings.write_text('[[series]]\nsymbol = "BTC/USDT"\nsource = "push"\ntimeframes = ["1m"]\n')
    bot.list_coins("BTC", "XRP", "ADA", "DOT")

    def opens(coin, *held):
        trade = bot.first_trade(coin, "stop_loss > 0.71 * open_rate")
        exchange.quotes[coin] = trade["open_rate"]
        check_entry(trade, service, WALLET, held)
        return trade

    def followed():
        return {series["symbol"][:3] for series in service.series()}

    with ExitStack() as stack:
        served = stack.enter_context(started(bot.folder, "serve", "--config", settings))
        service = stack.enter_context(Client(served.url, TOKEN))
        with bot.trading(served.url):
            btc = opens("BTC")
            bot.list_coins("BTC", "XRP", "ADA", "DOT", "ETH")
            eth = opens("ETH", btc)
            bot.logs("custom_stake_amount failed")
            bot.logs("No trade in XRP/USDT")
            bot.logs("No trade in ADA/USDT")
            assert bot.waits_for(lambda: service.latest("ADA/USDT", "1m")).status == "expired"

            # SOL has fallen past its stop before the entry, and ETH leaves with its trade open.
            exchange.quotes["SOL"] = round(exchange.candles["SOL"][399][4] / 2, 4)
            bot.list_coins("BTC", "SOL")
            bot.logs(f"No trade in SOL/USDT at {exchange.quotes['SOL']}")
            bot.waits_for(lambda: followed() == {"BTC", "ETH", "SOL"})
            seen = service.latest("ETH/USDT", "1m").bar_time
            bot.waits_for(lambda: service.latest("ETH/USDT", "1m", after=seen))

            # With the service down, SOL's forecast is still current, and its price is right again.
            bot.waits_for(lambda: service.latest("SOL/USDT", "1m", after=seen))
            stack.close()
            del exchange.quotes["SOL"]
            bot.logs("cannot reach nextbar")
            exchange.quotes["BTC"] = btc["stop_loss"] - TICK
            assert bot.first_trade("BTC", "NOT is_open")["exit_reason"] == "stop_loss"

        with bot.trading(served.url):
            bot.logs("No trade in SOL/USDT")
            exchange.quotes["ETH"] = eth["stop_loss"] - TICK
            bot.first_trade("ETH", "NOT is_open")

    trades = bot.trades()
    assert [trade["id"] for trade in trades] == [btc["id"], eth["id"]]
    for closed, opened in zip(trades, (btc, eth), strict=True):
        assert (closed["exit_reason"], closed["stop_loss"]) == ("stop_loss", opened["stop_loss"])
        assert closed["close_rate"] == pytest.approx(opened["stop_loss"], abs=2 * TICK)
