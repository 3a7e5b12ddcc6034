"""A fork server with simyard preloaded, from which the soak tests start processes quickly."""

import multiprocessing
import os
from contextlib import redirect_stdout

from simyard.wire.logs import LEVEL_VARIABLE
from simyard_server import cli

CONTEXT = multiprocessing.get_context("forkserver")
CONTEXT.set_forkserver_preload(
    [
        "benchmarks.client_soak",
        "simyard.envs.remote.env",
        "simyard_server.service",
        "dm_env_rpc.v1.tensor_utils",
    ]
)


def run_env_server(listen: str, metrics_port: int) -> None:
    """Run an env server at the address `listen`, logging only warnings and errors."""
    os.environ[LEVEL_VARIABLE] = "warning"
    with redirect_stdout(None):
        cli.serve(listen, metrics_port=metrics_port)
