"""The shapes of requests and responses."""

from datetime import UTC, datetime
from typing import Annotated, Any, Literal, NotRequired

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    create_model,
    with_config,
)
from typing_extensions import TypedDict

from nextbar.schema import FIELDS, TIMES, Status
from nextbar.settings import MAX_HORIZON_BARS
from nextbar.timeframes import Timeframe

MAX_ROWS = 10_000
PAGE_ROWS = 1_000
NEWEST_BARS = 200
MAX_SYMBOLS = 200
MAX_WAIT_SECONDS = 3_600


def _restore_plus(text: Any) -> Any:
    """In a query string, the + of an offset that was not escaped arrives as a space."""
    return f"{text[:-6]}+{text[-5:]}" if len(text) > 20 and text[-6] == " " else text


def _in_utc(time: datetime) -> datetime:
    return time if time.tzinfo else time.replace(tzinfo=UTC)


Instant = Annotated[datetime, BeforeValidator(_restore_plus), AfterValidator(_in_utc)]
Limit = Annotated[int, Field(ge=1, le=MAX_ROWS)]
Horizon = Annotated[int, Field(ge=1, description="How many bars the rows describe.")]


def seconds(time: datetime | None) -> int | None:
    return None if time is None else int(time.timestamp())


class FormatQuery(BaseModel):
    """The query of a route that gives JSON or CSV."""

    format: Literal["json", "csv"] = "json"


class RowQuery(FormatQuery):
    """The query of a route that gives forecasts."""

    horizon: Horizon = 1


class LatestQuery(RowQuery):
    """The query for a latest row."""

    after: Instant | None = Field(None, description="Wait for a row with a later bar_time.")
    wait: float = Field(
        0, ge=0, le=MAX_WAIT_SECONDS, description="For so many seconds; then give the row there is."
    )


class HistoryQuery(RowQuery):
    """The query for a page of issued rows."""

    start: Instant | None = Field(None, description="The first bar_time to include.")
    end: Instant | None = Field(None, description="The last bar_time to include.")
    limit: Limit = PAGE_ROWS


class CovarianceQuery(FormatQuery):
    """The query for a book's covariance."""

    timeframe: Timeframe
    symbol: list[str] = Field(
        [], max_length=MAX_SYMBOLS, description="Repeated; by default all on the timeframe."
    )
    horizon: int = Field(20, ge=1, le=MAX_HORIZON_BARS, description="How many bars it describes.")


class BarsQuery(FormatQuery):
    """The query for a page of stored bars."""

    start: Instant | None = Field(None, description="The first bar's time to include.")
    end: Instant | None = Field(None, description="The last bar's time to include.")
    limit: Limit | None = Field(
        None, description=f"By default {NEWEST_BARS}, or {PAGE_ROWS} with start or end."
    )


class SpanQuery(BaseModel):
    """The span of bars to delete."""

    start: Instant = Field(description="The first bar's time to delete.")
    end: Instant = Field(description="The last bar's time to delete.")


class StreamQuery(BaseModel):
    """The stream's filters. Those of series may be repeated."""

    symbol: list[str] = Field([], description="Only these symbols.")
    timeframe: list[str] = Field([], description="Only these timeframes.")
    series: list[str] = Field([], description="Only these, each as SYMBOL/TIMEFRAME.")
    horizon: Horizon = 1


def _not_a_flag(value: object) -> object:
    return None if isinstance(value, bool) else value


# Exchanges send prices as strings, so those are read too.
Price = Annotated[
    float, Field(ge=1e-15, le=1e15, allow_inf_nan=False), BeforeValidator(_not_a_flag)
]


@with_config(extra="allow")
class PushedBar(TypedDict):
    """A closed bar. `time` is its open: ISO 8601 with an offset, or an epoch in s or ms.

    Give `open`, `high` and `low` together, or none of them for a series of closes alone. Each of
    the series' `features` is a further key: a number, a boolean or null.
    """

    time: datetime
    open: NotRequired[Price]
    high: NotRequired[Price]
    low: NotRequired[Price]
    close: Price
    volume: NotRequired[Annotated[float, Field(ge=0, le=1e30, allow_inf_nan=False)] | None]


_ROW_FIELDS: dict[str, Any] = {"symbol": str, "timeframe": str} | {
    name: (datetime if name in TIMES else field.annotation, Field(description=field.description))
    for name, field in FIELDS.items()
}


class IssuedRow(create_model("RowFields", **_ROW_FIELDS)):  # type: ignore[misc]
    """A forecast as it was issued."""


class Row(IssuedRow):
    """A forecast as it stands now. An expired one has signal 0."""

    status: Status


class Covariance(BaseModel):
    """A positive definite matrix. Its diagonal is each latest row's `volatility` squared."""

    bar_time: datetime = Field(description="The newest among the series' latest rows.")
    horizon: int
    symbols: list[str]
    covariance: list[list[float]] = Field(description="Its rows, in the order of `symbols`.")
    status: Status = Field(description="Expired if any of the series' latest rows is.")
    detail: str | None = Field(description="Which series are expired, or left out and why.")


class Bar(BaseModel):
    """A stored bar. `time` is its open. Each of the series' `features` is a further key."""

    model_config = ConfigDict(extra="allow")

    time: datetime
    open: float
    high: float
    low: float
    close: float
    volume: float | None


class Deleted(BaseModel):
    """The result of deleting bars."""

    deleted: int = Field(description="How many bars the span held.")


class PromotionRow(BaseModel):
    """The decision on a newly trained model, with the figures behind it."""

    bar_time: datetime
    model: str
    members: int
    promoted: bool
    reason: str
    bars: int
    challenger_loss: float | None
    champion_loss: float | None


class Liveness(BaseModel):
    """The liveness probe's report."""

    alive: bool
    now: datetime = Field(description="The clock that rows expire by. The demo runs on its own.")


class Problem(BaseModel):
    """The body of every error."""

    detail: str
