"""The forecast row. The engine, SQL, JSON, CSV, OpenAPI and the client all take it from here."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from operator import attrgetter
from typing import Annotated, Any, Generic, Literal, NamedTuple, TypeVar, get_args, get_type_hints

Origin = Literal["live", "late", "replay"]
Status = Literal["ok", "expired"]
Time = TypeVar("Time")
Cells = Sequence[Any]
"""A row's values in the order of `FIELDS`: quicker than a `Forecast` where they only pass by."""


@dataclass(slots=True, unsafe_hash=True)  # a frozen one is slow to make
class GenericForecast(Generic[Time]):
    """A row as it was issued. Returns and heights are natural logarithms.

    A new field goes last, since CSV has them in this order. Extremes and volatility are null
    only in rows from store format 1.
    """

    bar_time: Annotated[Time, "Open of the last closed bar that the forecast saw."]
    target_time: Annotated[Time, "When the next bar is expected to open."]
    expires_at: Annotated[Time, "When the next bar is expected to close."]
    issued_at: Annotated[Time, "When it was published; in replay, the bar's close."]
    close: Annotated[float, "Close of the bar at bar_time."]
    expected_return: Annotated[float | None, "The next bar's ln(close / previous close)."]
    expected_close: float | None
    q05: float
    q10: float
    q25: float
    q50: float
    q75: float
    q90: float
    q95: float
    p_up: Annotated[float | None, "Probability of a higher close, given that it moves."]
    expected_height: Annotated[float, "Median of ln(highest high / lowest low)."]
    signal: Annotated[Literal[-1, 0, 1], "From the next bar's open to its close."]
    reason: str
    return_feasible: bool
    height_feasible: bool
    model: str | None
    origin: Origin
    horizon: Annotated[int, "How many bars the row describes. Direction is null beyond 1."]
    ends_at: Annotated[Time, "When the last of those bars is expected to close."]
    low_q01: float | None
    low_q05: Annotated[float | None, "Quantile of ln(lowest low / close)."]
    low_q10: float | None
    low_q25: float | None
    low_q50: float | None
    high_q50: float | None
    high_q75: float | None
    high_q90: float | None
    high_q95: Annotated[float | None, "Quantile of ln(highest high / close)."]
    high_q99: float | None
    volatility: Annotated[float | None, "Root of the bars' expected summed squared log returns."]


class Forecast(GenericForecast[int]):
    """The row inside the service, with times in seconds since 1970 UTC."""

    __slots__ = ()

    def status(self, now: float) -> Status:
        return "ok" if now < self.expires_at else "expired"


class Field(NamedTuple):
    annotation: Any
    """As declared, with `Time` for an instant."""
    description: str | None

    @property
    def kind(self) -> Any:
        """`Time`, float, int, bool or str."""
        first = (*get_args(self.annotation), self.annotation)[0]
        return first if isinstance(first, type | TypeVar) else type(first)

    @property
    def optional(self) -> bool:
        return type(None) in get_args(self.annotation)


def fields_of(row: type) -> dict[str, Field]:
    described = get_type_hints(row, include_extras=True)
    return {
        name: Field(annotation, getattr(described[name], "__metadata__", [None])[0])
        for name, annotation in get_type_hints(row).items()
    }


FIELDS = fields_of(GenericForecast)
TIMES = [name for name, field in FIELDS.items() if field.kind is Time]
QUANTILE_FIELDS = {
    group: [name for name in FIELDS if name.startswith(prefix)]
    for group, prefix in (
        ("quantiles", "q"),
        ("low_quantiles", "low_q"),
        ("high_quantiles", "high_q"),
    )
}
"""The fields of the close's, the lowest low's and the highest high's quantiles, ascending."""
cells_of: Callable[[Forecast], tuple[Any, ...]] = attrgetter(*FIELDS)
