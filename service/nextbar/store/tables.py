"""The tables as they are today. Each change needs a revision in migrations/versions."""

from typing import Any, get_args, get_type_hints

from sqlalchemy import (
    BigInteger,
    Boolean,
    Column,
    Double,
    Index,
    Integer,
    LargeBinary,
    MetaData,
    Table,
    Text,
    UniqueConstraint,
    text,
)

from nextbar.entries import Promotion
from nextbar.forecasts import Forecast

metadata = MetaData()


def _feed_key() -> Column[int]:
    return Column("feed_id", Integer, primary_key=True, autoincrement=False)


def _columns_of(row: type) -> list[Column[Any]]:
    """A column for each field of a named tuple, keyed by its `bar_time`."""
    types = {int: BigInteger, float: Double, bool: Boolean}
    columns: list[Column[Any]] = []
    for name, hint in get_type_hints(row).items():
        kinds = get_args(hint) or (hint,)
        optional = type(None) in kinds
        kind = types.get(kinds[0], Text)
        columns.append(Column(name, kind, primary_key=name == "bar_time", nullable=optional))
    return columns


feeds = Table(
    "feeds",
    metadata,
    Column("id", Integer, primary_key=True),
    # Empty for a series. In a shared database each instance keeps its own copy of extra inputs.
    Column("owner", Text, nullable=False),
    Column("source", Text, nullable=False),
    Column("symbol", Text, nullable=False),
    Column("timeframe", Text, nullable=False),
    Column("zone", Text, nullable=False),
    Column("calendar", Text),
    UniqueConstraint("owner", "source", "symbol", "timeframe", name="feed_name"),
)

bar_pages = Table(
    "bar_pages",
    metadata,
    _feed_key(),
    Column("page", BigInteger, primary_key=True),
    Column("bars", LargeBinary, nullable=False),
)

forecasts = Table(
    "forecasts",
    metadata,
    _feed_key(),
    *_columns_of(Forecast),
    Column("event", BigInteger),
    Index(
        "forecast_events",
        "event",
        sqlite_where=text("event IS NOT NULL"),
        postgresql_where=text("event IS NOT NULL"),
    ),
    sqlite_with_rowid=False,
)

promotions = Table("promotions", metadata, _feed_key(), *_columns_of(Promotion))

states = Table(
    "states",
    metadata,
    _feed_key(),
    Column("cursor", Text, nullable=False),
    Column("forecaster", LargeBinary, nullable=False),
    Column("record", LargeBinary, nullable=False),
)

models = Table("models", metadata, _feed_key(), Column("weights", LargeBinary, nullable=False))
