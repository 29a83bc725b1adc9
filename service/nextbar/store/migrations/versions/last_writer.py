"""Note which instance last followed each series, so that only it prunes a removed one."""

import sqlalchemy as sa
from alembic import op

revision = "5"
down_revision = "4"


def upgrade() -> None:
    op.add_column("feeds", sa.Column("last_writer", sa.Text))
