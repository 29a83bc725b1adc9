"""The forecast row, and its spelling as JSON and CSV."""

import csv
import io
from collections.abc import Iterable, Iterator
from functools import lru_cache
from typing import Any, Final, Literal, NamedTuple

import orjson

from nextbar.bars import Feed
from nextbar.clock import iso

Origin = Literal["live", "late", "replay"]
Status = Literal["ok", "expired"]


class Forecast(NamedTuple):
    """A row as issued, less the series' name. Times are seconds since 1970 UTC."""

    bar_time: int
    target_time: int
    expires_at: int
    issued_at: int
    close: float
    expected_return: float
    expected_close: float
    q05: float
    q10: float
    q25: float
    q50: float
    q75: float
    q90: float
    q95: float
    p_up: float
    expected_height: float
    signal: int
    reason: str
    return_feasible: bool
    height_feasible: bool
    model: str | None
    origin: Origin

    def status(self, now: float) -> Status:
        return "ok" if now < self.expires_at else "expired"


FIELDS = ("symbol", "timeframe", *Forecast._fields)
_TIMES: Final = 4  # a row starts with its times,
_NUMBERS_END: Final = 17  # and its numbers follow


def as_dict(feed: Feed, row: Forecast, status: Status | None = None) -> dict[str, Any]:
    """The row as bots see it. History has no status: it shows rows as they were issued."""
    cells = (feed.symbol, feed.timeframe, *map(iso, row[:_TIMES]), *_told(row, status)[_TIMES:])
    fields: dict[str, Any] = dict(zip(FIELDS, cells, strict=True))
    if status:
        fields["status"] = status
    return fields


def csv_header(*, status: bool = False) -> str:
    return ",".join((*FIELDS, "status") if status else FIELDS) + "\n"


def csv_lines(feed: Feed, rows: Iterable[Forecast], status: Status | None = None) -> Iterator[str]:
    name = f"{_csv_text(feed.symbol)},{feed.timeframe}"
    end = f",{status}\n" if status else "\n"
    truth = ("false", "true")
    for issued in rows:
        row = _told(issued, status)
        # orjson spells numbers as the JSON routes do, and ten times faster than repr.
        numbers = orjson.dumps(row[_TIMES:_NUMBERS_END])[1:-1].decode()
        yield (
            f"{name},{','.join(map(iso, row[:_TIMES]))},{numbers},{row.reason},"
            f"{truth[row.return_feasible]},{truth[row.height_feasible]},"
            f"{row.model or ''},{row.origin}{end}"
        )


def _told(row: Forecast, status: Status | None) -> Forecast:
    return row._replace(signal=0, reason="expired") if status == "expired" else row


@lru_cache(maxsize=4096)
def _csv_text(text: str) -> str:
    """A cell that a spreadsheet shows as text, and does not run as a formula."""
    cell = io.StringIO()
    shown = f"'{text}" if text.startswith(("=", "+", "-", "@", "\t", "\r")) else text
    csv.writer(cell).writerow([shown])
    return cell.getvalue().removesuffix("\r\n")
