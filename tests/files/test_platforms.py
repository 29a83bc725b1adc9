"""The layouts of trading platforms, filled with generated numbers."""

import pytest

from tests.files.samples import DAYS, HEADER, HOURS, assert_bars, plain, written

OHLCV = ",{o},{h},{l},{c},{v}"
SEMI = OHLCV.replace(",", ";")

HOURLY = {
    "ninjatrader": ("", "{t:%Y%m%d %H%M%S}" + SEMI),
    "metatrader 4": ("", "{t:%Y.%m.%d,%H:%M}" + OHLCV),
    "metatrader 5": (
        "<DATE>\t<TIME>\t<OPEN>\t<HIGH>\t<LOW>\t<CLOSE>\t<TICKVOL>\t<VOL>\t<SPREAD>",
        "{t:%Y.%m.%d\t%H:%M:%S}\t{o}\t{h}\t{l}\t{c}\t{v}\t0\t12",
    ),
    "finam without zeros": (
        "<TICKER>,<PER>,<DATE>,<TIME>,<OPEN>,<HIGH>,<LOW>,<CLOSE>,<VOL>",
        "GAZP,60,{t:%Y%m%d},{t.hour}0000" + OHLCV,
    ),
    "finam with short years": (
        "<DATE>,<TIME>,<OPEN>,<HIGH>,<LOW>,<CLOSE>,<VOL>",
        "{t:%y%m%d,%H%M}" + OHLCV,
    ),
    "finam without header": ("", "GAZP;60;{t:%Y%m%d;%H%M%S}" + SEMI),
    "kraken": ("", "{s}" + OHLCV + ",17"),
    "kraken with vwap": ("", "{s},{o},{h},{l},{c},{c},{v},17"),
    "coinbase without header": ("", "{s},{l},{h},{o},{c},{v}"),
    "bitfinex without header": ("", "{s}000,{o},{c},{h},{l},{v}"),
    "binance, close time first": (
        "Close time,Open time,Open,High,Low,Close,Quote asset volume,Volume",
        "1999999999999,{s}000,{o},{h},{l},{c},5,{v}",
    ),
    "bybit": ("startTime,openPrice,highPrice,lowPrice,closePrice,volume", "{s}000" + OHLCV),
    "okx": ("ts,o,h,l,c,vol,volCcy,confirm", "{s}000" + OHLCV + ",3,1"),
    "polygon": (
        "ticker,volume,open,close,high,low,window_start,transactions",
        "X,{v},{o},{c},{h},{l},{s}000000000,4",
    ),
    "cryptodatadownload": (
        "https://example.com\nDate,Symbol,Open,High,Low,Close,Volume USD,Volume BTC",
        "{t:%Y-%m-%d %I-%p},BTCUSD,{o},{h},{l},{c},9,{v}",
    ),
    "dukascopy": ("Gmt time,Open,High,Low,Close,Volume", "{t:%d.%m.%Y %H:%M:%S}.000" + OHLCV),
    "interactive brokers": (
        ",date,open,high,low,close,volume,average,barCount",
        "{n},{t:%Y%m%d  %H:%M:%S}" + OHLCV + ",1,2",
    ),
    "barchart": (
        "Time,Open,High,Low,Last,Change,%Chg,Volume",
        '"{t:%m/%d/%Y %H:%M}",{o},{h},{l},{c},-1,-0.1%,{v}',
    ),
    "sierra chart": (
        "Date, Time, Open, High, Low, Last, Volume, NumberOfTrades",
        "{t.year}/{t.month}/{t.day}, {t:%H:%M:%S}, {o}, {h}, {l}, {c}, {v}, 3",
    ),
    "tradestation": (
        '"Date","Time","Open","High","Low","Close","Up","Down"',
        "{t:%m/%d/%Y,%H:%M}" + OHLCV + ",0",
    ),
    "moscow exchange": (
        "candles\n\nopen;close;high;low;value;volume;begin;end",
        "{o};{c};{h};{l};1;{v};{t};{t:%Y-%m-%d %H}:59:59",
    ),
    "bid and ask": (
        "DateTime,AskOpen,AskHigh,AskLow,AskClose,BidOpen,BidHigh,BidLow,BidClose,TickQty",
        "{t},9,9,9,9" + OHLCV,
    ),
    "twelve-hour clock": (HEADER, "{t.month}/{t.day}/{t:%y %I:%M\u202f%p}" + OHLCV),
    "compact": (HEADER, "{t:%Y%m%d%H%M}" + OHLCV),
    "javascript": (HEADER, "{t:%a %b %d %Y %H:%M:%S} GMT+0000 (Greenwich Mean Time)" + OHLCV),
    "fractional epochs": (HEADER, "{s}.0" + OHLCV),
    "aligned": ("Date  Time  Open High Low Close Volume", " {t}   {o} {h}  {l} {c} {v} "),
}
DAILY = {
    "nasdaq": ("Date,Close/Last,Volume,Open,High,Low", "{t:%m/%d/%Y},${c},{v},${o},${h},${l}"),
    "wsj": ("Date, Open, High, Low, Close, Volume", "{t:%m/%d/%y}, {o}, {h}, {l}, {c}, {v}"),
    "alpha vantage": (
        "date,1. open,2. high,3. low,4. close,5. adjusted close,6. volume",
        "{t:%F},{o},{h},{l},{c},1,{v}",
    ),
    "yahoo": ("Date,Adj Close,Close,High,Low,Open,Volume", "{t:%F},1,{c},{h},{l},{o},{v}"),
    "yahoo without header": ("", "{t:%F},{o},{h},{l},{c},{l},{v}"),
    "yfinance": (
        "Price,Close,High,Low,Open,Volume\nTicker,X,X,X,X,X\nDate,,,,,",
        "{t:%F},{c},{h},{l},{o},{v}",
    ),
    "yfinance without header": ("", "{t:%F},{c},{h},{l},{o},{v}"),
    "investing": (
        '"Date","Price","Open","High","Low","Vol.","Change %"',
        '"{t:%b %d, %Y}","{c:,}","{o:,}","{h:,}","{l:,}","{k}K","1%"',
    ),
    "quantmod": (
        '"X.Open" "X.High" "X.Low" "X.Close" "X.Volume" "X.Adjusted"',
        '"{t:%F}" {o} {h} {l} {c} {v} 1',
    ),
    "india": (
        "Date ,series ,OPEN ,HIGH ,LOW ,PREV. CLOSE ,ltp ,close ,VOLUME ",
        "{t:%d-%b-%Y},EQ,{o},{h},{l},1,2,{c},{v}",
    ),
    "swiss": (HEADER.replace(",", ";"), "{t:%d.%m.%y};CHF {o};CHF {h};CHF {l};CHF {c};{v}"),
    "chinese": ("日期,开盘,最高,最低,收盘,成交量", "{t.year}年{t.month}月{t.day}日" + OHLCV),
}


@pytest.mark.parametrize("name", HOURLY)
def test_hourly_layouts_give_the_same_bars(read, name):
    found = read(written(*HOURLY[name]))
    assert_bars(found)
    assert found.timeframe == "1h"


@pytest.mark.parametrize("name", DAILY)
def test_daily_layouts_give_the_same_bars(read, name):
    found = read(written(*DAILY[name], DAYS))
    assert_bars(found, DAYS)
    assert found.timeframe == "1d"


@pytest.mark.parametrize(
    ("header", "encoding"),
    [
        ("Datum;Eröffnung;Hoch;Tief;Schlusskurs;Stück", "cp1252"),
        ("Date;Ouverture;+ haut;+ bas;Clôture;Volume", "cp1252"),
        ("Fecha;Apertura;Máximo;Mínimo;Último;Vol.", "utf-8-sig"),
        ("Дата;Открытие;Максимум;Минимум;Закрытие;Объём", "cp1251"),
        ("日付;始値;高値;安値;終値;出来高", "cp932"),
        ("日期;开盘价;最高价;最低价;收盘价;成交量", "gb18030"),
        (HEADER.replace(",", ";"), "utf-16"),
    ],
)
def test_other_languages_with_decimal_commas(read, header, encoding):
    rows = written("", "{t:%d/%m/%Y};{o:,};{h:,};{l:,};{c:,};{v:,}", DAYS)
    text = f"{header}\n{rows.translate(str.maketrans(',.', '.,'))}".replace("\n", "\r\n")
    assert_bars(read(text.encode(encoding)), DAYS)


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
@pytest.mark.parametrize("price", ["{#} €", "£{#}", "US${#}"])
def test_currency_signs_are_ignored(read, price, encoding):
    row = ",".join(["{t}", *(price.replace("#", field) for field in "ohlc"), "{v}"])
    assert_bars(read(written(HEADER, row).encode(encoding)))


@pytest.mark.parametrize(
    "change",
    [
        lambda text: text.replace("\n", "\r"),
        lambda text: text.replace("\n", "\r\r\n"),
        lambda text: text.replace("\n", ",\n"),
        lambda text: text.replace("\n", "\n\n"),
        lambda text: text.replace(",", "|"),
        lambda text: text.rstrip(),
        lambda text: "sep=,\nOpen High Low Close of gold\nFrom,2024-01-12\n\n" + text,
        lambda text: text + ",,,,,\n" * 300,
        lambda text: text + '"Downloaded from a site as of 01-15-2024 10:00am CST"\n',
        lambda text: text + "Total,90000,90100,89000,90050,123456\n",
        lambda text: text + text,
        lambda text: "\n".join([HEADER, *text.splitlines()[:0:-1]]),
    ],
)
def test_the_way_a_file_is_saved_changes_nothing(read, change):
    assert_bars(read(change(plain())))


def test_a_remark_over_two_lines_keeps_later_line_numbers_right(read, refusal):
    text = written(HEADER + ",remark", "{t}" + OHLCV + ",-").replace(",-\n", ',"a\nb"\n', 1)
    assert_bars(read(text))
    assert "line 63: the open 'x'" in refusal(text + f"{HOURS[-1]},x,2,1,1,5,-\n")


def test_the_symbol_comes_from_a_column_or_from_the_header(read):
    assert read(written(*HOURLY["finam without header"])).symbol == "GAZP"
    assert read(written(*DAILY["yfinance"], DAYS)).symbol == "X"
    assert read(plain()).symbol is None
