"""The forecast row. The engine, SQL, JSON, CSV, OpenAPI and the client all take it from here."""

from collections.abc import Callable
from dataclasses import dataclass
from operator import attrgetter
from typing import Annotated, Any, Generic, Literal, NamedTuple, TypeVar, get_args, get_type_hints

Origin = Literal["live", "late", "replay"]
Status = Literal["ok", "expired"]
Time = TypeVar("Time")


@dataclass(slots=True, unsafe_hash=True)  # a frozen one is slow to make
class GenericForecast(Generic[Time]):
    """A row as it was issued. Returns and heights are natural logarithms.

    A new field goes last, since CSV has them in this order.
    """

    bar_time: Annotated[Time, "Open of the last closed bar that the forecast saw."]
    target_time: Annotated[Time, "When the next bar is expected to open."]
    expires_at: Annotated[Time, "When the next bar is expected to close."]
    issued_at: Annotated[Time, "When it was published; in replay, the bar's close."]
    close: Annotated[float, "Close of the bar at bar_time."]
    expected_return: Annotated[float, "The next bar's ln(close / previous close)."]
    expected_close: float
    q05: float
    q10: float
    q25: float
    q50: float
    q75: float
    q90: float
    q95: float
    p_up: Annotated[float, "Probability of a higher close, given that it moves."]
    expected_height: Annotated[float, "Median of the next bar's ln(high / low)."]
    signal: Annotated[Literal[-1, 0, 1], "From the next bar's open to its close."]
    reason: str
    return_feasible: bool
    height_feasible: bool
    model: str | None
    origin: Origin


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
cells_of: Callable[[Forecast], tuple[Any, ...]] = attrgetter(*FIELDS)
