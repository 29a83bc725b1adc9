"""`nextbar status`: prints a running service's watchlist."""

from typing import Any

from rich.console import Console
from rich.table import Table
from rich.text import Text

from nextbar.client import Client, Row

_COLUMNS = ("series", "state", "bar (UTC)", "q10..q90", "signal", "loss/naive", "cover")
_SIGNALS = {1: Text("long", "green"), -1: Text("short", "red")}


def show_status(url: str | None) -> None:
    with Client(url, timeout=10) as service:
        watchlist = service.series()
        rows = {(row.symbol, row.timeframe): row for row in service.forecasts()}
    table = Table(*_COLUMNS, box=None, pad_edge=False)
    for series in watchlist:
        name = series["symbol"], series["timeframe"]
        state = Text(series["state"], "green" if series["state"] == "ok" else "yellow")
        table.add_row(Text(" ".join(name)), state, *_forecast(rows.get(name)), *_record(series))
    # A table that is squeezed to fit would cut numbers short.
    console = Console(highlight=False, width=1_000)
    console.print(table)
    for series in watchlist:
        for note in filter(
            None, dict.fromkeys([series["detail"], series["last_error"], *series["notes"]])
        ):
            console.print(Text(f"{series['symbol']} {series['timeframe']}: {note}"))


def _forecast(row: Row | None) -> list[str | Text]:
    if row is None:
        return ["-"] * 3
    signal = _SIGNALS.get(row.signal, f"flat: {row.reason}")
    return [f"{row.bar_time:%Y-%m-%d %H:%M}", f"{row.q10:+.2%}..{row.q90:+.2%}", signal]


def _record(series: dict[str, Any]) -> list[str]:
    """The live record once it is long enough to mean something, and until then the replayed one."""
    for origin in ("live", "replay") if series["record"] else ():
        scores = series["record"][origin]["recent"]
        if scores and scores["bars"] >= 100 and scores["quantile_loss_ratio"] is not None:
            return [f"{scores['quantile_loss_ratio']:.3f} {origin}", f"{scores['coverage']:.0%}"]
    return ["-"] * 2
