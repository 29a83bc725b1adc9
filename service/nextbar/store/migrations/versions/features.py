"""Keep the user's own features beside each page of bars."""

import sqlalchemy as sa
from alembic import op

revision = "3"
down_revision = "2"


def upgrade() -> None:
    op.add_column("bar_pages", sa.Column("features", sa.LargeBinary))
