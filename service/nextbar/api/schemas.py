"""The shapes of requests and replies."""

from datetime import UTC, datetime
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BaseModel, BeforeValidator, Field

from nextbar.schema import Origin, Status

MAX_ROWS = 10_000
PAGE_ROWS = 1_000
NEWEST_BARS = 200
MAX_WAIT_SECONDS = 3_600


def _restore_plus(text: Any) -> Any:
    """In a query string, the + of an offset that was not escaped arrives as a space."""
    return f"{text[:-6]}+{text[-5:]}" if len(text) > 20 and text[-6] == " " else text


def _in_utc(time: datetime) -> datetime:
    return time if time.tzinfo else time.replace(tzinfo=UTC)


Instant = Annotated[datetime, BeforeValidator(_restore_plus), AfterValidator(_in_utc)]
Limit = Annotated[int, Field(ge=1, le=MAX_ROWS)]


def seconds(time: datetime | None) -> int | None:
    return None if time is None else int(time.timestamp())


class FormatQuery(BaseModel):
    format: Literal["json", "csv"] = "json"


class LatestQuery(FormatQuery):
    after: Instant | None = Field(None, description="Wait for a row with a later bar_time.")
    wait: float = Field(
        0, ge=0, le=MAX_WAIT_SECONDS, description="For so many seconds; then give the row there is."
    )


class HistoryQuery(FormatQuery):
    start: Instant | None = Field(None, description="The first bar_time to include.")
    end: Instant | None = Field(None, description="The last bar_time to include.")
    limit: Limit = PAGE_ROWS


class BarsQuery(FormatQuery):
    start: Instant | None = Field(None, description="The first bar's time to include.")
    end: Instant | None = Field(None, description="The last bar's time to include.")
    limit: Limit | None = Field(
        None, description=f"By default {NEWEST_BARS}, or {PAGE_ROWS} with start or end."
    )


class SpanQuery(BaseModel):
    start: Instant = Field(description="The first bar's time to delete.")
    end: Instant = Field(description="The last bar's time to delete.")


class SeriesQuery(BaseModel):
    brief: bool = Field(False, description="Only each series' name and state.")


class StreamQuery(BaseModel):
    symbol: str | None = Field(None, description="Only this symbol. May be repeated.")
    timeframe: str | None = Field(None, description="Only this timeframe. May be repeated.")
    series: str | None = Field(None, description="Only this SYMBOL/TIMEFRAME. May be repeated.")


class IssuedRow(BaseModel):
    """A forecast as it was issued."""

    symbol: str
    timeframe: str
    bar_time: datetime = Field(description="Open of the last closed bar that the forecast saw.")
    target_time: datetime = Field(description="When the forecast bar is expected to open.")
    expires_at: datetime = Field(description="When the forecast bar is expected to close.")
    issued_at: datetime = Field(description="When it was published; in replay, the bar's close.")
    close: float = Field(description="Close of the bar at bar_time.")
    expected_return: float = Field(description="The next bar's ln(close / previous close).")
    expected_close: float
    q05: float
    q10: float
    q25: float
    q50: float
    q75: float
    q90: float
    q95: float
    p_up: float = Field(description="Probability of a higher close, given that it moves.")
    expected_height: float = Field(description="Median of the next bar's ln(high / low).")
    signal: Literal[-1, 0, 1] = Field(description="From the next bar's open to its close.")
    reason: str
    return_feasible: bool
    height_feasible: bool
    model: str | None
    origin: Origin


class Row(IssuedRow):
    """A forecast as it stands now. An expired one has signal 0."""

    status: Status


class Bar(BaseModel):
    time: datetime
    open: float
    high: float
    low: float
    close: float
    volume: float | None


class Deleted(BaseModel):
    deleted: int = Field(description="How many bars the span held.")


class PromotionRow(BaseModel):
    bar_time: datetime
    model: str
    members: int
    promoted: bool
    reason: str
    bars: int
    challenger_loss: float | None
    champion_loss: float | None


class Problem(BaseModel):
    detail: str
