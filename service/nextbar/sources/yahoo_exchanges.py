"""What Yahoo's exchange codes mean for trading hours and delay."""

from typing import NamedTuple

from nextbar.timeframes import MINUTE


class Exchange(NamedTuple):
    """An exchange's calendar and delays. Most have late quotes and an auction after the close.

    The delay is only a first guess; the collector measures it.
    """

    calendar: str | None = None
    delay_seconds: int = 20 * MINUTE
    auction_seconds: int = 10 * MINUTE


_CODES = {
    Exchange("XNYS", 0, 0): "NMS NGM NCM NAS NIM NYQ NYS ASE PCX BTS SNP DJI WCB",
    Exchange("XNYS", 15 * MINUTE): "PNK OQB OQX OID",
    Exchange("CMES", 10 * MINUTE, MINUTE): "CME CBT NYM CMX",
    Exchange("24/7", 0, 0): "CCC",
    Exchange("FX", 0, 0): "CCY",
    Exchange("ASEX"): "ATH",
    Exchange("BVMF"): "SAO",
    Exchange("XAMS"): "AMS",
    Exchange("XASX"): "ASX",
    Exchange("XBKK"): "SET",
    Exchange("XBOM"): "BSE NSI",
    Exchange("XBRU"): "BRU",
    Exchange("XBUD"): "BUD",
    Exchange("XBUE"): "BUE",
    Exchange("XCSE"): "CPH",
    Exchange("XDUB"): "ISE",
    Exchange("XETR"): "GER",
    Exchange("XHEL"): "HEL",
    Exchange("XHKG"): "HKG",
    Exchange("XICE"): "ICE",
    Exchange("XIDX", auction_seconds=25 * MINUTE): "JKT",
    Exchange("XIST"): "IST",
    Exchange("XJSE"): "JNB",
    Exchange("XKLS"): "KLS",
    Exchange("XKRX"): "KSC KOE",
    Exchange("XLIS"): "LIS",
    Exchange("XLON"): "LSE IOB FGI",
    Exchange("XMAD"): "MCE",
    Exchange("XMEX"): "MEX",
    Exchange("XMIL"): "MIL",
    Exchange("XNZE"): "NZE",
    Exchange("XOSL"): "OSL",
    Exchange("XPAR"): "PAR",
    Exchange("XPRA"): "PRA",
    Exchange("XSAU"): "SAU",
    Exchange("XSES"): "SES",
    Exchange("XSGO"): "SGO",
    Exchange("XSHG"): "SHH SHZ",
    Exchange("XSTO"): "STO",
    Exchange("XSWX"): "EBS",
    Exchange("XTAE"): "TLV",
    Exchange("XTAI"): "TAI TWO",
    Exchange("XTKS"): "JPX OSA",
    Exchange("XTSE"): "TOR VAN",
    Exchange("XWAR"): "WSE",
    Exchange("XWBO"): "VIE",
}

EXCHANGES = {code: exchange for exchange, codes in _CODES.items() for code in codes.split()}

# Currencies whose prices Yahoo gives now in the main unit and now in its fraction.
SUBUNITS = {"GBp": 100, "GBP": 100, "ZAc": 100, "ZAR": 100, "ILA": 100, "ILS": 100, "KWF": 1000}
