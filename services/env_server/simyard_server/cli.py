"""The `simyard serve` command."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from simyard.cli import arguments
from simyard.cli.help import Section, register_command
from simyard.config.documents import parse_assignments

if TYPE_CHECKING:
    from simyard_server.pools.limits import Limits

app = typer.Typer()


def _import_limits() -> "type[Limits]":
    from simyard_server.pools.limits import Limits

    return Limits


@register_command(
    app,
    "serve",
    Section.SERVICES,
    [
        "simyard serve",
        "simyard serve --listen 127.0.0.1:6000 --set max_pools=64",
        "simyard serve --hosted examples/hosted.toml",
    ],
    _import_limits,
)
def serve(
    listen: arguments.Listen = arguments.ENV_SERVER,
    hosted: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE", help="The TOML file that lists the envs to serve as hosted/NAME."
        ),
    ] = None,
    metrics_port: arguments.MetricsPort = 0,
    assignments: arguments.LimitAssignments = None,
    tls_cert: arguments.TlsCert = None,
    tls_key: arguments.TlsKey = None,
    supervised: arguments.Supervised = False,
) -> None:
    """Run an env server, which steps batches of envs over gRPC.

    An address other than loopback requires a token in SIMYARD_TOKEN.
    """
    from simyard.envs.python.worker_process import WorkerProcess
    from simyard.wire import serving
    from simyard_server.hosted.config import read_hosted_configs
    from simyard_server.service import EnvService

    limits = _import_limits().parse(parse_assignments(assignments), "--set")
    service = EnvService(limits, read_hosted_configs(hosted) if hosted else {})
    endpoint = serving.Endpoint(listen, metrics_port, tls_cert, tls_key, supervised)
    try:
        serving.serve(service, endpoint)
    finally:
        WorkerProcess.shut_down_all()
