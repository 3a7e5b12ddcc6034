"""Checks a deployment's command and variables against the real command line."""

import re
from functools import cache
from pathlib import Path

import botocore
import typer.main
from torch.distributed.run import get_args_parser

from simyard.cli.main import build_app
from simyard.config.documents import parse_assignments
from simyard.wire.address import Address
from simyard.wire.client import AUTHORITY_VARIABLE, TOKEN_VARIABLE
from simyard_evaluator.backends import BROKER_VARIABLE, DATABASE_VARIABLE
from simyard_learner.config import run_config
from simyard_learner.service import limits as learner_limits
from simyard_learner.training import data_parallel
from simyard_server.pools import limits as server_limits
from tests.support.programs import ROOT

LIMITS = {"serve": server_limits.Limits, "learner": learner_limits.Limits}
BACKEND_COMMANDS = ("evaluator", "worker", "migrate")


@cache
def find_known_variables():
    """Return the SIMYARD_* and AWS_* variables that simyard or botocore reads."""
    simyard_files = (
        path for directory in ("src", "services") for path in (ROOT / directory).rglob("*.py")
    )
    botocore_files = Path(botocore.__file__).parent.glob("c*.py")
    text = "".join(path.read_text() for path in (*simyard_files, *botocore_files))
    return set(re.findall(r"""['"]((?:SIMYARD|AWS)_\w+)['"]""", text))


def parse_command(command):
    """Parse and validate a `simyard` or `torchrun` command line. Return its name and options."""
    rank_count = 0
    if command[0] == "torchrun":
        launch = get_args_parser().parse_args(command[1:])
        assert launch.module
        rank_count = int(launch.nnodes) * int(launch.nproc_per_node)
        command = [launch.training_script, *launch.training_script_args]
    program, name, *arguments = command
    assert program == "simyard"
    options = (
        typer.main.get_command(build_app()).commands[name].make_context(name, arguments).params
    )
    overrides = parse_assignments(options.get("assignments") or ())
    if name in LIMITS:
        LIMITS[name].parse(overrides, "--set")
    if rank_count:
        data_parallel.check_recipe(
            run_config.build_recipe(run_config.load_builtin_recipe(options["recipe"]), overrides),
            rank_count,
        )
    return name, options


def get_peer_addresses(options):
    """Return the addresses of the services that a command with `options` connects to."""
    address_lists = filter(None, (options.get("address"), options.get("evaluator")))
    return [
        Address.parse(address)
        for address_list in address_lists
        for address in address_list.split(",")
    ]


def get_exposed_ports(options):
    """Return the ports that a command with `options` exposes to other machines."""
    addresses = [Address.parse(options[key]) for key in ("listen", "metrics") if options.get(key)]
    assert not any(address.is_loopback for address in addresses)
    return {address.port for address in addresses} | {options.get("metrics_port")} - {None, 0}


def check_variables(name, options, variables):
    """Assert that `variables` has every required variable, and no unknown one."""
    required = {DATABASE_VARIABLE, BROKER_VARIABLE} if name in BACKEND_COMMANDS else set()
    if "listen" in options or get_peer_addresses(options):
        required.add(TOKEN_VARIABLE)
    if any(address.tls for address in get_peer_addresses(options)):
        required.add(AUTHORITY_VARIABLE)
    if (options.get("store") or options.get("out") or "").startswith("s3://"):
        required |= {"AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"}
    assert required <= set(variables) <= find_known_variables()
