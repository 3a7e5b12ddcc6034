"""Connects to and migrates the job database, and translates its errors."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import alembic.command
import alembic.config
import alembic.util
import sqlalchemy as sql
from sqlalchemy.orm import Session, sessionmaker

from simyard.errors import StoreError, UnreachableError
from simyard_evaluator.backends import BackendConfig, format_sqlite_url

BUSY_TIMEOUT_SECONDS = 30  # how long SQLite waits for another writer
MIGRATION_LOCK_ID = 0x73696D79  # an arbitrary key for PostgreSQL's advisory lock
# These settings detect a silently dropped connection within about 20 seconds.
_POSTGRESQL_CONNECT_ARGS = {
    "connect_timeout": 5,
    "keepalives_idle": 5,
    "keepalives_interval": 5,
    "keepalives_count": 3,
    "tcp_user_timeout": 20_000,
}


def _connect_postgresql(_dialect: Any, _record: Any, _args: Any, parameters: dict[str, Any]) -> Any:
    from simyard_evaluator.db.postgresql_tls import connect_verified  # SQLite needs no psycopg

    return connect_verified(parameters)


class Database:
    """A SQLite or PostgreSQL engine. Create one per process: connections do not survive a fork."""

    def __init__(self, backend_config: BackendConfig) -> None:
        server = backend_config.database
        if server:
            self.name = server.redacted_url
            url = sql.make_url(server.url).set(drivername="postgresql+psycopg")
            self.engine = sql.create_engine(
                url, pool_pre_ping=True, connect_args=_POSTGRESQL_CONNECT_ARGS
            )
            sql.event.listen(self.engine, "do_connect", _connect_postgresql)
            # The timeout releases the row locks of a process that freezes in a transaction.
            self._begin_statement = "SET LOCAL idle_in_transaction_session_timeout = '30s'"
        else:
            path = backend_config.local_directory / "jobs.sqlite"
            self.name = str(path)
            self.engine = sql.create_engine(
                format_sqlite_url(path), connect_args={"timeout": BUSY_TIMEOUT_SECONDS}
            )
            # SQLite has no row locks, so each write transaction locks the whole database.
            self._begin_statement = "BEGIN IMMEDIATE"
        self._session_factory = sessionmaker(self.engine, expire_on_commit=False)

    def migrate(self) -> None:
        """Create the tables, or upgrade them to the latest schema."""
        config = alembic.config.Config()
        config.set_main_option("script_location", "simyard_evaluator.db:migrations")
        if self.engine.name == "sqlite":
            with self.open_session() as session:
                session.execute(sql.text("PRAGMA journal_mode=WAL"))
        try:
            with self.begin_transaction() as session:
                if self.engine.name == "postgresql":
                    session.execute(sql.select(sql.func.pg_advisory_xact_lock(MIGRATION_LOCK_ID)))
                config.attributes["connection"] = session.connection()
                alembic.command.upgrade(config, "head")
        except alembic.util.CommandError:
            raise StoreError(
                f"{self.name} was written by a newer simyard; upgrade this one"
            ) from None

    @contextmanager
    def open_session(self) -> Iterator[Session]:
        """Yield a session. Transient errors raise UnreachableError, and others StoreError."""
        try:
            with self._session_factory() as session:
                yield session
        except sql.exc.DBAPIError as error:
            is_transient = (
                isinstance(error, sql.exc.OperationalError) or error.connection_invalidated
            )
            cause = str(error.orig).partition("\n")[0]
            error_type = UnreachableError if is_transient else StoreError
            raise error_type(f"cannot use the job database {self.name}: {cause}") from None

    @contextmanager
    def begin_transaction(self) -> Iterator[Session]:
        """Yield a session in a write transaction.

        Lock a job's row before changing the job or its shards.
        """
        with self.open_session() as session, session.begin():
            session.execute(sql.text(self._begin_statement))
            yield session
