"""Record the scripts' digest and the rules version, on which a job's result also depends."""

import sqlalchemy as sql
from alembic import op

revision = "5"
down_revision = "4"


def upgrade() -> None:
    """Add both columns. They are NULL in existing jobs, which means unknown."""
    op.add_column("jobs", sql.Column("script_digest", sql.Text))
    op.add_column("jobs", sql.Column("env_version", sql.Integer))
