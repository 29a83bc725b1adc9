# ruff: noqa: RUF001
"""Which column holds what: by its name, in many languages, or else by its content."""

import re
import unicodedata
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import chain, permutations

import numpy as np

from nextbar.bars import Edge, Float64s
from nextbar.files.dates import looks_like_stamp
from nextbar.files.table import FileError, Integers, Table, distinct, matches, quoted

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
_EDGES: dict[str, Edge] = {"start": "open", "end": "close"}
_MONEY = r"usd|eur|gbp|jpy|quote"
_QUOTE_SIDES = ("mid", "bid", "ask")
_SAMPLE_ROWS = 200
_CLOCK = r"^(\d{1,2}:\d\d.*|([01]?\d|2[0-4])?([0-5]?\d){1,2})$"


@lru_cache(maxsize=4096)
def _folded(name: str) -> str:
    """Without case, accents, a prefix ('1. open', 'Kline open'), units or punctuation."""
    name = unicodedata.normalize("NFKD", name[:100].casefold().replace("ı", "i"))
    name = re.sub(r"^\d+[a-z]?\. |^kline|(?<=[^(\[])[(\[].*", "", name)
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


def mixed_symbols(*two: str) -> str:
    return f"the file mixes the symbols {' and '.join(map(quoted, two))}. Keep one in each file."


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
    for role in PRICES:  # OANDA writes 'mid_o'
        names = [re.sub(rf"(?i)^(mid|bid|ask)[\W_]?{role[0]}$", rf"\1{role}", n) for n in names]
    columns = {_folded(name): column for column, name in enumerate(names)}
    opens = [n for n in columns if "open" in n]
    opens = [n for n in opens if all(n.replace("open", role, 1) in columns for role in PRICES)]
    for side in _QUOTE_SIDES:
        opens = [name for name in opens if name.replace("open", "") == side] or opens
    return {role: [columns[n.replace("open", role, 1)] for n in opens] for role in PRICES if opens}


@dataclass(frozen=True)
class Roles:
    """Which column holds what. `volumes` are alternatives, each the sum of its columns."""

    stamp: int
    clock: int | None
    prices: tuple[int, ...]
    volumes: tuple[tuple[int, ...], ...]
    symbol: int | None
    edge: Edge | None = None  # if the name of the stamps' column says


def column_of(table: Table, name: str) -> int:
    """The column that the user names, in any letter case."""
    found = [c for c, its in enumerate(table.names) if its == name] or [
        c for c, its in enumerate(table.names) if its.strip().casefold() == name.casefold()
    ]
    if len(found) != 1:
        names = ", ".join(map(quoted, filter(None, table.names[:100]))) or "unnamed: add a header"
        many = "more than one" if found else "no"
        raise FileError(f"it has {many} column {quoted(name)}. Its columns are {names}.")
    return found[0]


def find_roles(
    table: Table, given: Mapping[str, str], features: Sequence[int], *, closes_only: bool
) -> Roles:
    """A `given` column takes its role's usual name. Its rivals and the features lose theirs."""
    header = list(table.names)
    prices = [c for role in (*PRICES, "volume") for c in columns_named(header, role)[:1]]
    for column in {*features} - {*prices}:
        header[column] = ""
    for role in given:
        for column in columns_named(header, role):
            header[column] = ""
    named = {role: column_of(table, name) for role, name in given.items()}
    for role, column in named.items():
        header[column] = role if role != "time" else header[column]
    if not header:
        return _by_position(table)
    found = price_names(header) | {role: [named[role]] for role in PRICES if role in named}
    if closes_only and len(found) < len(PRICES):
        others = [c for c in range(len(header)) if table.names[c] and not _is_dated(table, c)]
        if close := found.get("close", others if len(others) == 1 else []):
            found = dict.fromkeys(PRICES, close)
    return _by_name(replace(table, names=tuple(header)), _named_prices(table, found), named)


def _by_name(table: Table, prices: tuple[int, ...], named: Mapping[str, int]) -> Roles:
    header = table.names
    stamp, clock = _named_time(table, prices, named.get("time"))
    real = volume_columns(header, prices[-1])[:1] + columns_named(header, "ticks")[:1]
    sides = (*columns_named(header, "up")[:1], *columns_named(header, "down")[:1])
    volumes = tuple((column,) for column in real) or ((sides,) if len(sides) == 2 else ())
    symbol = next((c for c in columns_named(header, "symbol") if c != stamp), None)
    edge = _EDGES.get(_MEANINGS.get(_folded(header[stamp]), ("", 0))[0])
    return Roles(stamp, clock, prices, volumes, symbol, edge)


def _named_prices(table: Table, found: Mapping[str, list[int]]) -> tuple[int, ...]:
    if missing := [role for role in PRICES if role not in found]:
        option = ",".join(f"{role}=NAME" for role in missing)
        remedy = f"A bar needs all four. If they have other names, give --columns {option}."
        raise _header_error(table, f"has no column for the {', '.join(missing)}", remedy)
    for role, columns in found.items():
        if len(columns) > 1:
            rivals = " and ".join(quoted(table.names[column]) for column in columns[:2])
            remedy = f"Keep one symbol in each file, or choose with --columns {role}=NAME."
            raise _header_error(table, f"has both {rivals} for the {role}", remedy)
    return tuple(found[role][0] for role in PRICES)


def _named_time(table: Table, prices: tuple[int, ...], given: int | None) -> tuple[int, int | None]:
    named = time_columns(table.names)
    dated = [column for column in named if _mostly_stamps(table, column)]
    others = (c for c in range(len(table.names)) if c not in prices and _is_dated(table, c))
    serial = [0] if 0 not in prices and _share(table, 0, r"^[2-6]\d{4}([.,]\d+)?$") == 1 else []
    stamp = next(chain(dated, others, named, serial), None) if given is None else given
    if stamp is None:
        raise _header_error(table, "has no column for the time", "Give --columns time=NAME.")
    if _has_time_of_day(table, stamp):
        return stamp, None
    # A bare date gives way to a fuller stamp, and is completed by a column of clock times.
    ends = columns_named(table.names, "end")
    for column in dated if given is None else ():
        if column not in ends and _has_time_of_day(table, column):
            return column, None
    clocks = [c for c in named if c not in (stamp, *ends) and _folded(table.names[c]) != "day"]
    timed = (c for c in clocks if _share(table, c, _CLOCK if c in dated else r"\d") > 0.5)
    return stamp, next(timed, None)


def _header_error(table: Table, fault: str, remedy: str) -> FileError:
    place = f"line {table.header_line}" if table.separator else None
    return FileError(f"the header {quoted(', '.join(table.names))} {fault}. {remedy}", place)


def _by_position(table: Table) -> Roles:
    width = len(table.columns)
    stamp = next((c for c in range(width) if _mostly_stamps(table, c)), 0)
    words = [c for c in range(width) if c != stamp and _share(table, c, r"^\^?\pL[^:]*$") > 0.5]
    rest = [c for c in range(stamp + 1, width) if c not in words]
    clock = rest.pop(0) if len(rest) > 4 and _is_clock(table, stamp, rest[0]) else None
    rest = [column for column in rest if not _is_dated(table, column)]
    if len(rest) < 4:
        raise table.error(0, "expected a time and four prices. Add a header to name the columns.")
    if len(rest) > 5:
        filled = matches(table.text(rest[5]), ".")[matches(table.text(rest[4]), ".")]
        if filled.any() and not (filled[0] and filled[-2:].any()):
            raise FileError("some rows have one more value than others. Add a header to name them.")
    symbol = next((c for c in words if c <= stamp + 2), None)
    return Roles(stamp, clock, tuple(rest[:4]), tuple((c,) for c in rest[4:6]), symbol)


def _is_clock(table: Table, stamp: int, column: int) -> bool:
    """Digits alone, such as 1030, may as well be a price. They are a time if dates repeat."""
    if _share(table, column, r"^\d{1,2}:\d\d") > 0.5:
        return True
    if _has_time_of_day(table, stamp) or _share(table, column, _CLOCK) < 0.9:
        return False
    days, rows = distinct(table.text(stamp, _SAMPLE_ROWS))
    return len(days) < 0.6 * len(rows) or _share(table, column, r"^0") > 0.5


def _share(table: Table, column: int, pattern: str) -> float:
    cells = table.text(column, _SAMPLE_ROWS)
    return float(matches(cells, pattern).sum() / max(matches(cells, ".").sum(), 1))


def _mostly_stamps(table: Table, column: int) -> bool:
    cells = [cell for cell in table.text(column, 20).to_pylist() if cell]
    return 2 * sum(map(looks_like_stamp, cells)) > len(cells)


def _is_dated(table: Table, column: int) -> bool:
    """Stamps that cannot be mistaken for volumes, as bare digits could unless they come first."""
    is_number = _share(table, column, r"^\d+(\.\d*)?$") > 0.5
    return _mostly_stamps(table, column) and (column == 0 or not is_number)


def _has_time_of_day(table: Table, column: int) -> bool:
    timed = _share(table, column, r"\d:\d\d|\d{9}|\d{8}[ T]\d{4}")
    return timed > _share(table, column, r"[ T]0?0:00(:00)?(\.0+)?$")


def price_order(table: Table, prices: Float64s, time: Integers) -> list[int]:
    """Which of four unnamed columns are open, high, low and close.

    The high and the low enclose the others. Of the other two the first is the open, unless it is
    plainly the second that carries on from the bar before.
    """
    sample = prices[np.argsort(time[:5000], kind="stable")]
    if np.median(sample.min(axis=1) / sample.max(axis=1)) < 0.5:
        cause = "the four numbers after the time are not one bar's prices"
        raise table.error(0, f"{cause}. Add a header to name them.")
    on_top = (sample == sample.max(axis=1, keepdims=True)).sum(axis=0)
    at_bottom = (sample == sample.min(axis=1, keepdims=True)).sum(axis=0)
    pairs = [(1, 2), *permutations(range(4), 2)]
    high, low = max(pairs, key=lambda pair: on_top[pair[0]] + at_bottom[pair[1]])
    one, other = (column for column in range(4) if column not in (high, low))
    if len(sample) >= 5:
        forward = np.median(np.abs(sample[1:, one] - sample[:-1, other]))
        backward = np.median(np.abs(sample[1:, other] - sample[:-1, one]))
        if backward < (0.6 if len(sample) >= 40 else 0.2) * forward:
            one, other = other, one
    return [one, high, low, other]


def is_utc(table: Table, column: int) -> bool:
    """Whether a name such as 'Gmt time' gives the zone of the stamps under it."""
    name = table.names[column] if table.names else ""
    return bool(re.search(r"(?i)(?<![a-z])(utc|gmt)(?![a-z]|\s*[-+])", name))
