"""The tables as they are today. Each change needs a revision in migrations/versions."""

from typing import Any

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

from nextbar.schema import Forecast, fields_of
from nextbar.store.records import Promotion

metadata = MetaData()


def _feed_key() -> Column[int]:
    return Column("feed_id", Integer, primary_key=True, autoincrement=False)


def _columns_of(row: type) -> list[Column[Any]]:
    """A column for each field of a row, keyed by its `bar_time` and any `horizon`."""
    types = {float: Double, bool: Boolean, str: Text}
    return [
        Column(
            name,
            types.get(field.kind, BigInteger),
            primary_key=name in ("bar_time", "horizon"),
            nullable=field.optional,
        )
        for name, field in fields_of(row).items()
    ]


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
    Column("last_writer", Text),  # the instance that followed it last, in a shared database
    UniqueConstraint("owner", "source", "symbol", "timeframe", name="feed_name"),
)

bar_pages = Table(
    "bar_pages",
    metadata,
    _feed_key(),
    Column("page", BigInteger, primary_key=True),
    Column("bars", LargeBinary, nullable=False),
    Column("features", LargeBinary),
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

watchlist = Table(
    "watchlist",
    metadata,
    Column("symbol", Text, primary_key=True),
    Column("timeframe", Text, primary_key=True),
    Column("owner", Text, nullable=False),  # the instance that follows it, in a shared database
    Column("settings", Text, nullable=False),
)

models = Table("models", metadata, _feed_key(), Column("weights", LargeBinary, nullable=False))
