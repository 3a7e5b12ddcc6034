"""Selects the job database and the broker: SQLite files, or PostgreSQL and RabbitMQ."""

import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self
from urllib.parse import urlsplit

import sqlalchemy as sql

from simyard.errors import OptionError
from simyard.runs import EVALUATOR_DIRECTORY
from simyard.store import StorePath
from simyard_evaluator.broker import Broker

DATABASE_VARIABLE = "SIMYARD_DATABASE_URL"
BROKER_VARIABLE = "SIMYARD_BROKER_URL"


@dataclass(frozen=True)
class ServerUrl:
    """A server's URL, with a redacted form for logs and error messages."""

    url: str = field(repr=False)
    redacted_url: str  # omits the credentials and the query, which may contain a password

    @classmethod
    def from_environment(cls, variable: str, schemes: tuple[str, ...]) -> Self | None:
        """Parse the URL in the environment variable `variable`, or return None if it is empty.

        The error never quotes the URL, because any part of a malformed URL may be the password.
        """
        url = os.environ.get(variable, "").strip()
        if not url:
            return None
        try:
            parts = urlsplit(url)
            port = f":{parts.port}" if parts.port else ""
            # The only valid "@" is the one that ends the credentials.
            has_valid_separator = url.count("@") == parts.netloc.count("@") <= 1
            is_valid = parts.scheme in schemes and has_valid_separator
        except ValueError:
            is_valid = False
        if not is_valid or "#" in url:
            raise OptionError(
                f"{variable} must be like {schemes[0]}://USER:PASSWORD@HOST:PORT/NAME,"
                " with any @ / ? # or % in the password percent-encoded"
            )
        return cls(url, f"{parts.scheme}://{parts.hostname or ''}{port}{parts.path}")


@dataclass(frozen=True)
class BackendConfig:
    """The run store, database and broker. None selects a SQLite file in `local_directory`."""

    store: StorePath
    database: ServerUrl | None
    broker: Broker | None

    @classmethod
    def from_environment(cls, store: StorePath) -> Self:
        """Read both URLs from environment variables, which process listings do not expose."""
        database = ServerUrl.from_environment(DATABASE_VARIABLE, ("postgresql", "postgres"))
        broker_url = ServerUrl.from_environment(BROKER_VARIABLE, ("amqp", "amqps"))
        broker = Broker.from_url(broker_url.url, BROKER_VARIABLE) if broker_url else None
        return cls(store, database, broker)

    @property
    def local_directory(self) -> Path:
        """The directory of the SQLite files. Raises OptionError if the store is remote."""
        if self.store.local is None:
            raise OptionError(
                f"{self.store} is not a local directory, so the evaluator needs both"
                f" {DATABASE_VARIABLE} and {BROKER_VARIABLE}"
            )
        return self.store.local / EVALUATOR_DIRECTORY


def format_sqlite_url(path: Path) -> str:
    """Return the SQLAlchemy URL of the SQLite file at `path`."""
    return sql.URL.create("sqlite", database=str(path)).render_as_string()
