"""Record the pin of the opponent's checkpoint."""

import sqlalchemy as sql
from alembic import op

revision = "4"
down_revision = "3"


def upgrade() -> None:
    """Add the column, which is NULL in existing jobs."""
    op.add_column("jobs", sql.Column("rival_pin", sql.Text))
