"""PostgreSQL and RabbitMQ on loopback, for tests: python -m tests.support.temporary_servers

Their data is in temporary directories, which are deleted when they stop.
"""

import os
import pwd
import secrets
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from simyard.errors import ServiceError
from simyard_evaluator.backends import BROKER_VARIABLE, DATABASE_VARIABLE

START_TIMEOUT_SECONDS = 180
LOOPBACK, USER = "127.0.0.1", "simyard"


def find_server_program(program: str) -> str | None:
    """Return the path of `program`, preferring Debian's real binaries to its wrappers on PATH."""
    debian_directories = [
        *sorted(Path("/usr/lib/postgresql").glob("*/bin")),
        Path("/usr/lib/rabbitmq/bin"),
    ]
    return shutil.which(
        program, path=os.pathsep.join(map(str, debian_directories))
    ) or shutil.which(program)


class TemporaryServer(ABC):
    """A server process with a temporary data directory, a free port and a random password."""

    url: str
    ready_line: str  # appears in the log once the server accepts clients

    def __init__(self) -> None:
        self.directory = Path(tempfile.mkdtemp(prefix="simyard-"))
        self.password, self.port = secrets.token_hex(12), _find_free_port()
        self._processes: list[subprocess.Popen[bytes]] = []
        self._launcher: list[str] = []
        if os.geteuid() == 0:  # PostgreSQL refuses to run as root, and RabbitMQ need not
            nobody = pwd.getpwnam("nobody")
            os.chown(self.directory, nobody.pw_uid, nobody.pw_gid)
            # Popen's own `user` makes a full fork, and gRPC's fork handlers can abort that child.
            ids = f"--reuid={nobody.pw_uid}", f"--regid={nobody.pw_gid}"
            self._launcher = ["setpriv", *ids, "--clear-groups"]

    @abstractmethod
    def start(self) -> None:
        """Start the server without waiting for it. After `kill`, it keeps its data."""

    def wait(self) -> None:
        """Wait until the server accepts clients, or raise ServiceError with the end of its log."""
        deadline, log = time.monotonic() + START_TIMEOUT_SECONDS, self.directory / "log"
        while self.ready_line not in log.read_text(errors="replace"):
            if self._processes[-1].poll() is not None or time.monotonic() > deadline:
                text = log.read_text(errors="replace")
                raise ServiceError(f"{type(self).__name__} did not start:\n{text[-2000:]}")
            time.sleep(0.1)

    def kill(self) -> None:
        """Kill the server's process groups, as in a crash."""
        for process in reversed(self._processes):
            with suppress(ProcessLookupError):
                os.killpg(process.pid, self._get_kill_signal())
            process.wait()
        self._processes.clear()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.kill()
        shutil.rmtree(self.directory, ignore_errors=True)

    def _get_kill_signal(self) -> int:
        return signal.SIGKILL

    def _spawn(self, program: str, *arguments: object, **environment: str) -> None:
        path = find_server_program(program)
        if path is None:
            raise ServiceError(f"{program} is not installed")
        # The servers inherit only PATH, since this process's environment may hold secrets.
        environment |= {"HOME": str(self.directory), "LANG": "C.UTF-8"}
        environment["PATH"] = os.environ.get("PATH", os.defpath)
        with (self.directory / "log").open("wb") as log:
            process = subprocess.Popen(
                [*self._launcher, path, *map(str, arguments)],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                cwd=self.directory,
                env=environment,
                start_new_session=True,
            )
        self._processes.append(process)


class PostgreSQL(TemporaryServer):
    """A PostgreSQL server with password authentication."""

    ready_line = "ready to accept connections"

    def start(self) -> None:
        self.url = f"postgresql://{USER}:{self.password}@{LOOPBACK}:{self.port}/postgres"
        data_directory = self.directory / "data"
        if not data_directory.exists():
            password_file = self.directory / "password"
            password_file.write_text(self.password)
            options = f"--username={USER}", f"--pwfile={password_file}", "--auth=scram-sha-256"
            self._spawn("initdb", data_directory, *options, "--encoding=UTF8", "--no-sync")
            if self._processes.pop().wait():
                raise ServiceError(
                    f"initdb failed:\n{(self.directory / 'log').read_text()[-2000:]}"
                )
        self._spawn(
            "postgres", "-D", data_directory, "-h", LOOPBACK, "-p", self.port, "-k", self.directory
        )

    def _get_kill_signal(self) -> int:
        return signal.SIGQUIT  # an immediate shutdown that also ends its child processes


class RabbitMQ(TemporaryServer):
    """A RabbitMQ broker with a private epmd."""

    ready_line = "Starting broker... completed"

    def __init__(self) -> None:
        super().__init__()
        self.url = f"amqp://{USER}:{self.password}@{LOOPBACK}:{self.port}"
        self._ports = {"ERL_EPMD_PORT": _find_free_port(), "RABBITMQ_DIST_PORT": _find_free_port()}

    def start(self) -> None:
        settings = f"listeners.tcp.1 = {LOOPBACK}:{self.port}\n"
        settings += f"default_user = {USER}\ndefault_pass = {self.password}\n"
        (self.directory / "rabbitmq.conf").write_text(settings)
        (self.directory / "plugins").write_text("[].")
        environment = {name: str(port) for name, port in self._ports.items()} | {
            "ERL_EPMD_ADDRESS": LOOPBACK,
            "ERL_AFLAGS": "-start_epmd false -kernel inet_dist_use_interface {127,0,0,1}",
            "RABBITMQ_NODENAME": "simyard@localhost",
            "RABBITMQ_CONFIG_FILE": str(self.directory / "rabbitmq.conf"),
            "RABBITMQ_ENABLED_PLUGINS_FILE": str(self.directory / "plugins"),
            "RABBITMQ_MNESIA_BASE": str(self.directory / "data"),
            "RABBITMQ_LOG_BASE": str(self.directory / "logs"),
            "RABBITMQ_PID_FILE": str(self.directory / "pid"),
        }
        self._spawn("epmd", **environment)
        self._spawn("rabbitmq-server", **environment)


@dataclass(frozen=True)
class BackendServers:
    """The evaluator's database and broker."""

    database: PostgreSQL
    broker: RabbitMQ

    @property
    def environment(self) -> dict[str, str]:
        """The environment variables that point an evaluator at these servers."""
        return {DATABASE_VARIABLE: self.database.url, BROKER_VARIABLE: self.broker.url}


@contextmanager
def start_servers() -> Iterator[BackendServers]:
    """Start PostgreSQL and RabbitMQ, and yield them once both accept clients."""
    with ExitStack() as stack:
        servers = BackendServers(stack.enter_context(PostgreSQL()), stack.enter_context(RabbitMQ()))
        for step in (
            servers.broker.start,
            servers.database.start,
            servers.database.wait,
            servers.broker.wait,
        ):
            step()
        yield servers


def _find_free_port() -> int:
    with socket.create_server((LOOPBACK, 0)) as listener:
        return int(listener.getsockname()[1])


def main() -> None:
    """Run both servers until interrupted, and print their environment variables."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        with suppress(KeyboardInterrupt), start_servers() as servers:
            print(
                "Both servers run until Ctrl-C. For an evaluator in another terminal:",
                file=sys.stderr,
            )
            print(
                "export",
                *(f"{name}={value}" for name, value in servers.environment.items()),
                flush=True,
            )
            signal.pause()
    except ServiceError as error:
        sys.exit(f"error: {error}")


if __name__ == "__main__":
    main()
