"""Key forecasts by their horizon too, and add their extremes and volatility."""

import sqlalchemy as sa
from alembic import op

revision = "2"
down_revision = "1"

_DIRECTION = ("expected_return", "expected_close", "p_up")
_RISK = (
    *(f"low_q{level:02}" for level in (1, 5, 10, 25, 50)),
    *(f"high_q{level}" for level in (50, 75, 90, 95, 99)),
    "volatility",
)


def upgrade() -> None:
    # SQLite cannot alter a primary key, so the rows are copied to a new table.
    old = sa.Table("forecasts", sa.MetaData(), autoload_with=op.get_bind())
    new = op.create_table(
        "forecasts_by_horizon",
        *(
            sa.Column(
                column.name,
                column.type,
                nullable=column.nullable or column.name in _DIRECTION,
                autoincrement=False,
            )
            for column in old.columns
        ),
        sa.Column("horizon", sa.BigInteger, nullable=False),
        sa.Column("ends_at", sa.BigInteger, nullable=False),
        *(sa.Column(name, sa.Double) for name in _RISK),
        sa.PrimaryKeyConstraint("feed_id", "bar_time", "horizon"),
        sqlite_with_rowid=False,
    )
    rows = sa.select(*old.columns, sa.literal(1), old.c.expires_at.label("ends_at"))
    op.execute(new.insert().from_select([*old.columns.keys(), "horizon", "ends_at"], rows))
    op.drop_table("forecasts")
    op.rename_table("forecasts_by_horizon", "forecasts")
    streamed = sa.text("event IS NOT NULL")
    op.create_index(
        "forecast_events", "forecasts", ["event"], sqlite_where=streamed, postgresql_where=streamed
    )
