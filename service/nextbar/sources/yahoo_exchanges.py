"""The hours and delay of each of Yahoo's exchanges, and of the products that differ from theirs."""

import re
from typing import NamedTuple

from nextbar.timeframes import MINUTE


class Exchange(NamedTuple):
    """An exchange's calendar and delays. Most have late quotes and an auction after the close.

    The delay is only a first estimate; the collector measures it. `daily_calendar` replaces
    `calendar` for daily bars. Without a calendar, hours are learned from the bars.
    """

    calendar: str | None = None
    delay_seconds: int = 20 * MINUTE
    auction_seconds: int = 10 * MINUTE
    daily_calendar: str | None = None


_CODES = {
    Exchange("XNYS", 0, 0): "NMS NGM NCM NAS NIM NYQ NYS ASE PCX BTS SNP DJI WCB",
    Exchange("XNYS", 15 * MINUTE): "PNK OQB OQX OID OEM OGM",
    Exchange("CMES", 10 * MINUTE, MINUTE, "CME-DAILY"): "CME CBT",
    Exchange("CME-ENERGY", 10 * MINUTE, MINUTE, "CME-DAILY"): "NYM CMX",
    # On these each product has its own hours, or trades are too rare for every bar to be expected.
    Exchange(None, 30 * MINUTE, MINUTE, "CME-DAILY"): "NYB",
    Exchange(None, 15 * MINUTE, MINUTE, "XCBF"): "CGI CXI",
    Exchange(daily_calendar="XDUS"): "FRA BER DUS HAM HAN MUN STU",  # XFRA ends at 17:30, too soon
    Exchange("24/7", 0, 0): "CCC",
    Exchange("FX-LONDON", 0, 0): "CCY",
    Exchange("ASEX"): "ATH",
    Exchange("BVMF"): "SAO",
    Exchange("XAMS"): "AMS DXE",
    Exchange("XASX"): "ASX CXA",
    Exchange("XBKK"): "SET",
    Exchange("XBOG"): "BVC",
    Exchange("XBOM"): "BSE NSI",
    Exchange("XBRU"): "BRU",
    Exchange("XBSE"): "BVB",
    Exchange("XBUD"): "BUD",
    Exchange("XBUE"): "BUE",
    Exchange("XCSE"): "CPH",
    Exchange("XDFM"): "DFM",
    Exchange("XDUB"): "ISE",
    Exchange("XETR"): "GER",
    Exchange("XHEL"): "HEL",
    Exchange("XHKG"): "HKG",
    Exchange("XICE"): "ICE",
    Exchange("XIDX", auction_seconds=25 * MINUTE): "JKT",
    Exchange("XIST"): "IST",
    Exchange("XJSE"): "JNB",
    Exchange("XKAR"): "KAR",
    Exchange("XKLS"): "KLS",
    Exchange("XKRX"): "KSC KOE",
    Exchange("XLIS"): "LIS",
    Exchange("XLIT"): "LIT",
    Exchange("XLON"): "LSE IOB FGI AQS CXE",
    Exchange("XMAD"): "MCE MAD BAR",
    Exchange("XMEX"): "MEX",
    Exchange("XMIL"): "MIL TLO",
    Exchange("XNZE"): "NZE",
    Exchange("XOSL"): "OSL",
    Exchange("XPAR"): "PAR",
    Exchange("XPHS"): "PHP PHS",
    Exchange("XPRA"): "PRA",
    Exchange("XRIS"): "RIS",
    Exchange("XSAU"): "SAU",
    Exchange("XSES"): "SES",
    Exchange("XSGO"): "SGO",
    Exchange("XSHG"): "SHH SHZ",
    Exchange("XSTO"): "STO",
    Exchange("XSWX"): "EBS",
    Exchange("XTAE"): "TLV",
    Exchange("XTAI"): "TAI TWO",
    Exchange("XTAL"): "TAL",
    Exchange("XTKS"): "JPX OSA FKA SAP",
    Exchange("XTSE"): "TOR VAN CNQ NEO",
    Exchange("XWAR"): "WSE",
    Exchange("XWBO"): "VIE",
}

EXCHANGES = {code: exchange for exchange, codes in _CODES.items() for code in codes.split()}

# A future's root is followed by =F or by its month, as in ZC=F and ZCZ26.CBT.
_FUTURE = r"(=F|[FGHJKMNQUVXZ]\d\d\.\w+)"
_PRODUCTS = {
    rf"(Z[CLMORSW]|KE|X[CKW]){_FUTURE}": Exchange("CME-GRAINS", 10 * MINUTE, MINUTE),
    rf"(LE|GF|HE){_FUTURE}": Exchange("CME-LIVESTOCK", 10 * MINUTE, MINUTE),
    # Lumber and dairy.
    rf"(LB[RS]|DC|DY|CB|CSC|GDK|GNF){_FUTURE}": Exchange(None, 10 * MINUTE, MINUTE, "CME-DAILY"),
    r"\^(IRX|FVX|TNX|TYX)": Exchange("CBOE-YIELDS", 15 * MINUTE, MINUTE),
    r"\^VIX": Exchange("CBOE-VIX", 15 * MINUTE, MINUTE),
}


def exchange_of(symbol: str, code: str) -> Exchange:
    """Where the symbol trades, given Yahoo's code for its exchange."""
    products = (found for name, found in _PRODUCTS.items() if re.fullmatch(name, symbol.upper()))
    return next(products, EXCHANGES.get(code, Exchange()))
