"""Runs services as child processes, which never outlive their parent."""

import re
import subprocess
import sys
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import cached_property
from typing import Self

from simyard.env_access import set_hosted_address
from simyard.errors import ServiceError
from simyard.wire.serving import require_bindable_address

FREE_PORT = "127.0.0.1:0"
STOP_TIMEOUT_SECONDS = 60  # for a learner to finish its update and save

_READY_LINE_PATTERN = re.compile(r"listening on (?P<address>\S+) with metrics at (?P<metrics>\S+)")


class ServiceProcess:
    """A child process that runs `simyard COMMAND`.

    It has its own session, so Ctrl-C reaches only the parent, which stops the services in order.
    """

    def __init__(self, command: str, *options: str, listen: str = FREE_PORT) -> None:
        self.command = command
        self.process = subprocess.Popen(
            [
                sys.executable,
                "-P",
                "-m",
                "simyard",
                command,
                "--supervised",
                "--listen",
                listen,
                *options,
            ],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            start_new_session=True,
        )

    @cached_property
    def ready_line(self) -> str:
        """The line that the service prints when it is ready. Blocks until then."""
        assert self.process.stdout
        line = self.process.stdout.readline().strip()
        if not line:
            raise ServiceError(f"`simyard {self.command}` did not start")
        return str(line)

    @property
    def address(self) -> str:
        """The HOST:PORT on which the service listens. Blocks until it is ready."""
        return self._parse_ready_line("address")

    @property
    def metrics_url(self) -> str:
        """The URL of the service's metrics. Blocks until it is ready."""
        return self._parse_ready_line("metrics")

    def require_running(self) -> None:
        """Raise ServiceError if the process has exited."""
        status = self.process.poll()
        if status is not None:
            raise ServiceError(f"`simyard {self.command}` exited with status {status}")

    def stop(self) -> None:
        """Send SIGTERM, and then SIGKILL if the process outlasts STOP_TIMEOUT_SECONDS."""
        with self.process:
            self.process.terminate()
            try:
                self.process.wait(STOP_TIMEOUT_SECONDS)
            except subprocess.TimeoutExpired:
                self.process.kill()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    def _parse_ready_line(self, group_name: str) -> str:
        match = _READY_LINE_PATTERN.search(self.ready_line)
        if not match:
            raise ServiceError(
                f"`simyard {self.command}` printed {self.ready_line!r} instead of its address"
            )
        return match[group_name]


@dataclass(frozen=True)
class Services:
    """The processes of the three services."""

    env_server: ServiceProcess
    evaluator: ServiceProcess
    learner: ServiceProcess

    def __iter__(self) -> Iterator[ServiceProcess]:
        return iter((self.env_server, self.learner, self.evaluator))


@contextmanager
def start_all_services(
    store: str,
    env_server: str = FREE_PORT,
    learner: str = FREE_PORT,
    evaluator: str = FREE_PORT,
    metrics_port: int = 0,
    learner_name: str | None = None,
    store_is_run: bool = False,
    hosted_file: str | None = None,
    loggers: Sequence[str] = (),
) -> Iterator[Services]:
    """Start the env server, the evaluator and the learner, and stop them on exit.

    The learner stops first, while the env server can still provide snapshots for its checkpoint.

    Metrics use `metrics_port` and the next two ports, in the order of the arguments, or free ports
    if it is 0. With `learner_name`, the learner resumes the runs that the previous learner of that
    name left. `store_is_run` lets it train the run ".", in the store's own directory. `hosted_file`
    lists the envs that the env server hosts, and `loggers` the trackers that the learner sends to.
    """
    metrics_options = [
        f"--metrics-port={metrics_port and metrics_port + offset}" for offset in range(3)
    ]
    for listen in (env_server, learner, evaluator):
        require_bindable_address(listen)
    hosted_options = [f"--hosted={hosted_file}"] if hosted_file else []
    with ExitStack() as stack:
        env_server_process = stack.enter_context(
            ServiceProcess("serve", metrics_options[0], *hosted_options, listen=env_server)
        )
        if hosted_file:
            set_hosted_address(env_server_process.address)
        evaluator_process = stack.enter_context(
            ServiceProcess("evaluator", "--store", store, metrics_options[2], listen=evaluator)
        )
        learner_options = [
            "--address",
            env_server_process.address,
            "--evaluator",
            evaluator_process.address,
        ]
        learner_options += [f"--name={learner_name}"] if learner_name else []
        learner_options += ["--store-is-run"] if store_is_run else []
        learner_options += [f"--logger={name}" for name in loggers]
        learner_process = stack.enter_context(
            ServiceProcess(
                "learner", "--store", store, *learner_options, metrics_options[1], listen=learner
            )
        )
        yield Services(env_server_process, evaluator_process, learner_process)
