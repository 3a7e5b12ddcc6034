"""The initial schema."""

import sqlalchemy as sql
from alembic import op

revision = "1"
down_revision = None


def upgrade() -> None:
    """Create the jobs table."""
    op.create_table(
        "jobs",
        sql.Column("id", sql.Integer, primary_key=True),
        sql.Column("state", sql.String(16), nullable=False, index=True),
        sql.Column("request", sql.JSON, nullable=False),
        sql.Column("attempts", sql.Integer, nullable=False),
        sql.Column("due", sql.Double, nullable=False),
        sql.Column("submitted", sql.Double, nullable=False),
        sql.Column("started", sql.Double),
        sql.Column("ended", sql.Double),
        sql.Column("result", sql.Text),
        sql.Column("error", sql.Text),
    )
