"""`simyard evaluator`, `worker` and `migrate`, and the other command groups."""

import os
import signal
import time
from contextlib import nullcontext, suppress
from typing import TYPE_CHECKING, Annotated

import typer

from simyard.cli import arguments
from simyard.cli.help import Section, register_command
from simyard.config.documents import parse_assignments
from simyard.errors import UnreachableError
from simyard_evaluator.cli import (
    job_commands,
    rate_command,
    report_command,
    study_command,
    watch_command,
)

if TYPE_CHECKING:
    from simyard_evaluator.service.agent_limits import AgentLimits

SUPERVISION_INTERVAL_SECONDS = 0.5

app = typer.Typer()
app.add_typer(job_commands.app)
app.add_typer(watch_command.app)
app.add_typer(report_command.app)
app.add_typer(rate_command.app)
app.add_typer(study_command.app)

WorkersOption = Annotated[
    int,
    typer.Option(
        metavar="N", help="The number of job shards to run concurrently, each on one core."
    ),
]
LeaseOption = Annotated[
    float,
    typer.Option(
        metavar="N", help="The time after which an unresponsive worker's shard is requeued."
    ),
]
AttemptsOption = Annotated[
    int,
    typer.Option(
        metavar="N", help="The maximum number of attempts per shard, after which its job is dead."
    ),
]
BackoffOption = Annotated[
    float,
    typer.Option(
        metavar="N", help="The delay before the second attempt. It doubles for each later attempt."
    ),
]


def _import_limits() -> "type[AgentLimits]":
    from simyard_evaluator.service.agent_limits import AgentLimits

    return AgentLimits


@register_command(
    app,
    "evaluator",
    Section.SERVICES,
    ["simyard evaluator --store runs --workers 2"],
    _import_limits,
)
def run_evaluator(
    store: arguments.Store = arguments.STORE,
    workers: WorkersOption = 1,
    lease_seconds: LeaseOption = 30.0,
    attempts: AttemptsOption = 5,
    backoff_seconds: BackoffOption = 1.0,
    assignments: arguments.LimitAssignments = None,
    listen: arguments.Listen = arguments.EVALUATOR,
    metrics_port: arguments.MetricsPort = 0,
    tls_cert: arguments.TlsCert = None,
    tls_key: arguments.TlsKey = None,
    supervised: arguments.Supervised = False,
) -> None:
    """Run an evaluator, which executes queued evaluation jobs.

    The job database and the queue are SQLite files in the run store, unless SIMYARD_DATABASE_URL
    and SIMYARD_BROKER_URL select PostgreSQL and RabbitMQ. The limits apply to remote agents.
    """
    with arguments.require_extra("evaluator"):
        from simyard.store import StorePath
        from simyard.wire import serving
        from simyard_evaluator.backends import BackendConfig
        from simyard_evaluator.jobs.celery_app import QueueSettings
        from simyard_evaluator.service.servicer import EvaluatorService

    settings = QueueSettings.from_arguments(workers, lease_seconds, attempts, backoff_seconds)
    agent_limits = _import_limits().parse(parse_assignments(assignments), "--set")
    serving.require_bindable_address(listen)  # before anything is written
    service = EvaluatorService(
        BackendConfig.from_environment(StorePath.from_location(store)), settings, agent_limits
    )
    serving.serve(service, serving.Endpoint(listen, metrics_port, tls_cert, tls_key, supervised))


@register_command(app, "worker", Section.SERVICES, ["simyard worker --store runs --workers 4"])
def run_worker(
    store: arguments.Store = arguments.STORE,
    workers: WorkersOption = 1,
    lease_seconds: LeaseOption = 30.0,
    attempts: AttemptsOption = 5,
    backoff_seconds: BackoffOption = 1.0,
    metrics: Annotated[
        str | None,
        typer.Option(metavar="HOST:PORT", help="Serve Prometheus metrics at this address."),
    ] = None,
) -> None:
    """Run an additional worker for an evaluator's jobs.

    It needs the same --store, SIMYARD_DATABASE_URL and SIMYARD_BROKER_URL as the evaluator, and
    runs until Ctrl-C.
    """
    with arguments.require_extra("evaluator"):
        from prometheus_client import REGISTRY

        from simyard.store import StorePath
        from simyard.wire import logs
        from simyard.wire.address import Address
        from simyard.wire.serving import serve_metrics
        from simyard_evaluator.backends import BackendConfig
        from simyard_evaluator.db.database import Database
        from simyard_evaluator.jobs.celery_app import QueueSettings
        from simyard_evaluator.jobs.shard_leases import ShardLeaseManager
        from simyard_evaluator.workers.supervisor import WorkerSupervisor

    logs.configure_logging(quiet=False)
    settings = QueueSettings.from_arguments(workers, lease_seconds, attempts, backoff_seconds)
    backend_config = BackendConfig.from_environment(StorePath.from_location(store))
    if backend_config.broker:
        backend_config.broker.create_ssl_context()  # raises here for an unusable PEM file
    database = Database(backend_config)
    database.migrate()
    supervisor = WorkerSupervisor(
        f"worker-{os.getpid()}", backend_config, settings, ShardLeaseManager(database, settings)
    )
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    metrics_server = serve_metrics(REGISTRY, Address.parse(metrics)) if metrics else nullcontext()
    with metrics_server, suppress(KeyboardInterrupt):
        print(f"worker processing the jobs of {database.name}", flush=True)
        while True:
            with suppress(UnreachableError):
                supervisor.ensure_worker_running()
            time.sleep(SUPERVISION_INTERVAL_SECONDS)
    supervisor.stop()


@register_command(app, "migrate", Section.SERVICES, ["simyard migrate --store runs"])
def migrate_database(store: arguments.Store = arguments.STORE) -> None:
    """Create or upgrade the tables of the evaluator's job database."""
    with arguments.require_extra("evaluator"):
        from simyard.store import StorePath
        from simyard_evaluator.backends import BackendConfig
        from simyard_evaluator.db.database import Database

    backend_config = BackendConfig.from_environment(StorePath.from_location(store))
    if not backend_config.database:
        StorePath.from_location(backend_config.local_directory).create_directory()
    database = Database(backend_config)
    database.migrate()
    print(f"{database.name} is up to date")
