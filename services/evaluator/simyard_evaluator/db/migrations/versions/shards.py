"""Split jobs into shards, and add keys, pins, workers and answers."""

import sqlalchemy as sql
from alembic import op

revision = "2"
down_revision = "1"


def upgrade() -> None:
    """Add the columns and tables, and create one shard for each job that is not done."""
    with op.batch_alter_table("jobs") as jobs:
        for name in ("key", "asked", "pin", "run"):
            jobs.add_column(sql.Column(name, sql.Text))
        jobs.add_column(sql.Column("shards", sql.Integer, nullable=False, server_default="1"))
        jobs.add_column(sql.Column("shards_done", sql.Integer, nullable=False, server_default="0"))
        jobs.drop_column("due")
        jobs.drop_index("ix_jobs_state")
        jobs.create_index("ix_jobs_state_id", ["state", "id"])
        jobs.create_index("ix_jobs_key", ["key"], unique=True)
    shards = op.create_table(
        "shards",
        sql.Column("job_id", sql.Integer, sql.ForeignKey("jobs.id"), primary_key=True),
        sql.Column("first", sql.Integer, primary_key=True, autoincrement=False),
        sql.Column("episodes", sql.Integer, nullable=False),
        sql.Column("state", sql.String(16), nullable=False),
        sql.Column("rank", sql.Integer, nullable=False),
        sql.Column("attempts", sql.Integer, nullable=False),
        sql.Column("holder", sql.Text),
        sql.Column("worker", sql.Text),
        sql.Column("due", sql.Double, nullable=False),
        sql.Column("announced", sql.Double, nullable=False),
        sql.Column("measures", sql.LargeBinary),
        sql.Column("replay", sql.Text),
        sql.Index("ix_shards_turn", "state", "rank", "job_id", "first"),
    )
    op.create_table(
        "workers",
        sql.Column("name", sql.Text, primary_key=True),
        sql.Column("slots", sql.Integer, nullable=False),
        sql.Column("due", sql.Double, nullable=False),
    )
    op.create_table(
        "answers",
        sql.Column("id", sql.Integer, primary_key=True),
        sql.Column("job_id", sql.Integer, sql.ForeignKey("jobs.id"), nullable=False, index=True),
        sql.Column("reply_to", sql.Text, nullable=False),
        sql.Column("correlation_id", sql.Text),
    )

    op.execute("UPDATE jobs SET shards_done = 1 WHERE state = 'done'")
    open_jobs = sql.text("SELECT id, state, request FROM jobs WHERE state != 'done'")
    shard_rows = [
        dict.fromkeys(("first", "rank", "attempts", "due", "announced"), 0)
        | {"job_id": job_id, "episodes": request["trial"]["episodes"]}
        | {"state": "cancelled" if state == "failed" else "queued"}
        for job_id, state, request in op.get_bind().execute(open_jobs.columns(request=sql.JSON))
    ]
    op.bulk_insert(shards, shard_rows)
