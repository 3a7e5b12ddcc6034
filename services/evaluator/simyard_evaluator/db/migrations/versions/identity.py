"""Add a random database name, which distinguishes its pins from those of other databases."""

import secrets

import sqlalchemy as sql
from alembic import op

revision = "3"
down_revision = "2"


def upgrade() -> None:
    """Create the identity table and its single row."""
    identity = op.create_table("identity", sql.Column("name", sql.Text, primary_key=True))
    op.bulk_insert(identity, [{"name": secrets.token_hex(8)}])
