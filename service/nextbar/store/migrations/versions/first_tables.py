"""Create the tables."""

from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "1"
down_revision = None


def upgrade() -> None:
    op.create_table(
        "feeds",
        sa.Column("id", sa.Integer, primary_key=True),
        *_required(sa.Text, "owner source symbol timeframe zone"),
        sa.Column("calendar", sa.Text),
        sa.UniqueConstraint("owner", "source", "symbol", "timeframe", name="feed_name"),
    )
    op.create_table("bar_pages", *_key("page"), *_required(sa.LargeBinary, "bars"))
    op.create_table(
        "forecasts",
        *_key("bar_time"),
        *_required(sa.BigInteger, "target_time expires_at issued_at"),
        *_required(sa.Double, "close expected_return expected_close"),
        *_required(sa.Double, "q05 q10 q25 q50 q75 q90 q95 p_up expected_height"),
        *_required(sa.BigInteger, "signal"),
        *_required(sa.Text, "reason"),
        *_required(sa.Boolean, "return_feasible height_feasible"),
        sa.Column("model", sa.Text),
        *_required(sa.Text, "origin"),
        sa.Column("event", sa.BigInteger),
        sqlite_with_rowid=False,
    )
    streamed = sa.text("event IS NOT NULL")
    op.create_index(
        "forecast_events", "forecasts", ["event"], sqlite_where=streamed, postgresql_where=streamed
    )
    op.create_table(
        "promotions",
        *_key("bar_time"),
        *_required(sa.Text, "model"),
        *_required(sa.BigInteger, "members"),
        *_required(sa.Boolean, "promoted"),
        *_required(sa.Text, "reason"),
        *_required(sa.BigInteger, "bars"),
        sa.Column("challenger_loss", sa.Double),
        sa.Column("champion_loss", sa.Double),
    )
    op.create_table(
        "states",
        *_key(),
        *_required(sa.Text, "cursor"),
        *_required(sa.LargeBinary, "forecaster record"),
    )
    op.create_table("models", *_key(), *_required(sa.LargeBinary, "weights"))


def _key(*names: str) -> list[sa.Column[Any]]:
    feed = sa.Column("feed_id", sa.Integer, primary_key=True, autoincrement=False)
    return [feed, *(sa.Column(name, sa.BigInteger, primary_key=True) for name in names)]


def _required(kind: type[sa.types.TypeEngine[Any]], names: str) -> list[sa.Column[Any]]:
    return [sa.Column(name, kind, nullable=False) for name in names.split()]
