"""Rename the env options in stored results, as format 2 does in files."""

import json

import sqlalchemy as sql
from alembic import op

from simyard.store.migrations import migrate

revision = "6"
down_revision = "5"


def upgrade() -> None:
    """Rewrite each result that has a renamed option. A damaged result is left unchanged."""
    jobs = sql.table("jobs", sql.column("id"), sql.column("result"))
    connection = op.get_bind()
    rows = connection.execute(sql.select(jobs).where(jobs.c.result.is_not(None))).all()
    for job_id, result_json in rows:
        try:
            result = dict(json.loads(result_json))
        except (TypeError, ValueError):
            continue
        migrated = migrate("evaluation", result, 1)
        if migrated != result:
            update = jobs.update().where(jobs.c.id == job_id)
            connection.execute(update.values(result=json.dumps(migrated)))
