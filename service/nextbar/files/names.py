# ruff: noqa: RUF001
"""The names that platforms give their columns. Within each entry, an earlier name is preferred."""

import re
import unicodedata
from collections.abc import Sequence
from functools import lru_cache

PRICES = ("open", "high", "low", "close")

_NAMES = {
    "open": """open o opening openprice openingprice priceopen pxopen first
        откр открытие ценаоткрытия eröffnung eröffn eröffnungskurs erster erstkurs
        ouverture ouv ouvert premier apertura abertura otwarcie açılış pembukaan
        始値 开盘 开盘价 開盤 開盤價 開市 시가""",
    "high": """high h hi highprice pricehigh pxhigh highest max maximum maxprice
        макс максимум hoch höchst höchstkurs tageshoch haut plushaut máximo máxima máx massimo
        hoog najwyższy yüksek tertinggi 高値 最高 最高价 最高價 高 고가""",
    "low": """low l lo lowprice pricelow pxlow lowest min minimum minprice
        мин минимум tief tiefst tiefstkurs tagestief bas plusbas mínimo mínima
        laag najniższy düşük terendah 安値 最低 最低价 最低價 低 저가""",
    "close": """close c closing closeprice closingprice priceclose closelast
        закр закрытие ценазакрытия schluss schlusskurs clôture clot fermeture cierre fechamento
        chiusura slot zamknięcie kapanış 終値 收盘 收盘价 收盤 收盤價 收市 종가
        last lastprice pxlast latest ltp посл zuletzt letzter dernier último laatste ostatnio
        şimdi terakhir settle price цена kurs cours precio""",
    "volume": """volume vol v realvolume basevolume totalvolume tradedvolume volumefrom
        sharestraded tottrdqty totaltradedquantity объём stück stücke stuecke umsatzinstück
        volumen volumi wolumen hacim hac 出来高 売買高 成交量 交易量 成交股數 거래량""",
    "ticks": "tickvol tickvolume tickqty",
    "up": "up upvolume",
    "down": "down downvolume",
    "symbol": """symbol ticker instrumentname secid tscode code pair instrument тикер
        symbole símbolo コード 銘柄コード 代码 股票代码 name""",
    "start": """opentime timeopen opentimestamp opendate starttime startdate start begin
        timeperiodstart periodstart windowstart""",
    "stamp": """unix unixtime unixtimestamp epoch datetime timestamp gmttime localtime tsevent
        date tradedate day dtyyyymmdd дата датаивремя datum fecha data tarih tanggal
        日時 日付 日付け 年月日 日期 交易日期 날짜 일자 ts t""",
    "clock": "time время zeit uhrzeit heure hora ora czas 時刻 時間 时间",
    "end": "closetime timeclose closetimestamp closedate endtime enddate end timeperiodend",
}
_MONEY = r"usd|eur|gbp|jpy|quote"
_QUOTE_SIDES = ("mid", "bid", "ask")


@lru_cache(maxsize=4096)
def _folded(name: str) -> str:
    """Without case, accents, numbering ('1. open'), units in brackets or punctuation."""
    name = unicodedata.normalize("NFKD", name[:100].casefold().replace("ı", "i"))
    name = re.sub(r"^\d+[a-z]?\. |(?<=[^(\[])[(\[].*", "", name)
    return "".join(filter(str.isalnum, name))


_MEANINGS = {
    _folded(name): (role, rank)
    for role, names in _NAMES.items()
    for rank, name in enumerate(names.split())
}


def columns_named(names: Sequence[str], role: str) -> list[int]:
    """The columns that can play a role, best first."""
    meanings = [_MEANINGS.get(_folded(name), ("", 0)) for name in names]
    found = [(rank, column) for column, (its, rank) in enumerate(meanings) if its == role]
    return [column for _, column in sorted(found)]


def is_symbol(name: str) -> bool:
    return bool(columns_named([name], "symbol"))


def time_columns(names: Sequence[str]) -> list[int]:
    return [c for role in ("start", "stamp", "clock", "end") for c in columns_named(names, role)]


def volume_columns(names: Sequence[str], close: int) -> list[int]:
    """Named outright, in the manner of the close ('AAPL.Volume'), or with a unit ('Volume BTC')."""
    folded = [_folded(name) for name in names]
    alike = folded[close].replace("close", "volume")
    with_unit = [c for c, name in enumerate(names) if re.fullmatch(r"(?i)volume[ _]\w{3,5}", name)]
    return (
        columns_named(names, "volume")
        or [c for c, name in enumerate(folded) if name == alike and c != close]
        or sorted(with_unit, key=lambda c: bool(re.search(_MONEY, folded[c])))
    )


def price_names(names: Sequence[str]) -> dict[str, list[int]]:
    """For each price that the header names, the columns with an equal claim to be it."""
    found = {}
    for role in PRICES:
        if columns := columns_named(names, role):
            best = _folded(names[columns[0]])
            found[role] = [column for column in columns if _folded(names[column]) == best]
    return found if len(found) == len(PRICES) else _affixed(names) or found


def _affixed(names: Sequence[str]) -> dict[str, list[int]]:
    """Four names that share a prefix or a suffix, such as 'BidOpen' or 'Close_AAPL'."""
    columns = {_folded(name): column for column, name in enumerate(names)}
    opens = [
        name
        for name in columns
        if "open" in name and all(name.replace("open", role, 1) in columns for role in PRICES)
    ]
    for side in _QUOTE_SIDES:
        opens = [name for name in opens if name.replace("open", "") == side] or opens
    if not opens:
        return {}
    return {role: [columns[name.replace("open", role, 1)] for name in opens] for role in PRICES}
