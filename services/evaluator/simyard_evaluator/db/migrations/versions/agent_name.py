"""Record the name of the connected agent that plays a job."""

import sqlalchemy as sql
from alembic import op

revision = "7"
down_revision = "6"


def upgrade() -> None:
    """Add the column, which is NULL in existing jobs."""
    op.add_column("jobs", sql.Column("agent", sql.Text))
